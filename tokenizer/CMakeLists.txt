find_package(ICU REQUIRED COMPONENTS uc i18n data)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

spillway_layer(tokenizer)
target_link_libraries(spillway_tokenizer PUBLIC spillway_base
                      PRIVATE ICU::uc ICU::i18n OpenSSL::Crypto PkgConfig::PCRE2)
