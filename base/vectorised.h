#pragma once

// Builds a function of plain loops once for each x86-64 level, and picks one at start-up.
#ifdef __x86_64__
#define SPILLWAY_VECTORISED gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")
#else
#define SPILLWAY_VECTORISED
#endif
