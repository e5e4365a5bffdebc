# shellcheck shell=bash
# For bundles that carry their shared libraries to another machine.

# libraries_of FILE...: prints all that they load, but the system's own C and C++ runtime, which must
# match the rest of that machine.
libraries_of() {
  local runtime='^(/usr)?/lib.*/lib(c|m|dl|rt|pthread|resolv|util|stdc\+\+|gcc_s)\.so' found
  found=$(ldd "$@")
  sed -n 's/^\t.* => \(\/.*\) (0x.*)$/\1/p' <<<"$found" | xargs -d '\n' realpath -s | sort -u |
    grep -vE "$runtime"
}

# copy_into FOLDER: the files named on standard input, each under the name that it is loaded by.
copy_into() { xargs -rd '\n' cp -fLt "$1"; }
