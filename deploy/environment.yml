# All that Spillway needs to build and to run on CPUs, for users without root.
name: spillway
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - c-compiler
  - ccache
  - cereal
  - cli11
  - cmake
  - cxx-compiler
  - fmt
  - git # for the tests
  - gmock
  - gtest
  - icu
  - libboost-devel
  - libcurl
  - libsqlite
  - libtorch >=2.11 cpu*
  - ninja
  - nlohmann_json
  - openmpi >=5
  - openssl
  - patchelf
  - pcre2
  - pip # fetches xgrammar
  - pkg-config
  - prometheus-cpp
  - python 3.11 # for the tests
  - spdlog
  - xxhash
  - zlib
