/* Parts of braid/1 messages, for seeds. docs/protocol.md has their fields. */
#pragma once

#define ENTRY(mode, size, link) mode "\1\1" size "\0\1\0\1\1\0\0\1\0\1\0" link "\1\0\0"
#define FILE_ENTRY(size) ENTRY("\xa4\x83\2", size, "\1\0")
#define DIRECTORY_ENTRY ENTRY("\xed\x83\1", "\0", "\1\0")
#define LINK_ENTRY(text) ENTRY("\xff\xc3\2", "\0", text)
#define AN_ERROR "\5\1\2\4why\0\4how\0"
/* Recursive, itemised, and with one source. */
#define ORDER_FLAGS "\1\0\0\0\0\0\0\0\0\0\1\1\0\0\0\0\0\0"
