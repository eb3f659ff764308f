/* What both command lines do first. */
#pragma once

/* Returns false if the program cannot run. */
bool process_prepare(void);
