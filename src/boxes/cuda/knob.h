#pragma once
#include <cstdlib>
inline int knob(const char* name, int fallback) { const char* v = getenv(name); return v ? atoi(v) : fallback; }
