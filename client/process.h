/* What both command lines do first. */
#pragma once
#include <stdbool.h>

/* Returns false if the program cannot run. */
bool process_prepare(void);
