#pragma once

// Compiles a function of plain loops once per x86-64 level, and selects one at start-up. That
// selection would run before ThreadSanitizer is ready, and crash it.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define SPILLWAY_VECTORISED gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")
#else
#define SPILLWAY_VECTORISED
#endif
