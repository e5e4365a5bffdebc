#include "tokenizer/files/language_codes.h"

#include <iterator>
#include <sstream>

#include "base/error.h"

namespace spillway::tokenizing {
namespace {

const std::string m2m100 =
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu "
    "ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms "
    "my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur "
    "uz vi wo xh yi yo zh zu";

const std::string wmt21 = "en ha is ja cs ru zh de";

const std::string mbart =
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT "
    "lv_LV my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN";

const std::string mbart50 =
    mbart +
    " af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF "
    "pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI";

std::vector<std::string> words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace

std::vector<std::string> m2m100_codes(std::string_view set) {
  if (set.empty() || set == "m2m100") return words(m2m100);
  if (set == "wmt21") return words(wmt21);
  refuse("`language_codes` is `{}`, but only m2m100 and wmt21 are known", set);
}

std::vector<std::string> mbart_codes() { return words(mbart); }
std::vector<std::string> mbart50_codes() { return words(mbart50); }

}  // namespace spillway::tokenizing
