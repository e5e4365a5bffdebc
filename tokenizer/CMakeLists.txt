find_package(ICU REQUIRED COMPONENTS uc i18n data)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
find_path(SENTENCEPIECE_INCLUDE sentencepiece_processor.h REQUIRED)

spillway_layer(tokenizer)
target_include_directories(spillway_tokenizer SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE})
target_link_libraries(spillway_tokenizer PUBLIC spillway_base
                      PRIVATE ICU::uc ICU::i18n OpenSSL::Crypto PkgConfig::PCRE2 ${SENTENCEPIECE_LIBRARY})
