// Open MPI unloads its components as it ends. Kept loaded, they have names for leaks.txt to match.
int dlclose(void* library) {
  (void)library;
  return 0;
}
