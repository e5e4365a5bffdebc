#include "tokenizer/sentence_words.h"

#include <unicode/uchar.h>

#include <algorithm>
#include <set>
#include <string>

#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

class WordSet {
 public:
  // `words` are in lower case, with a space between each two.
  explicit WordSet(std::string_view words) {
    for (std::size_t at = 0, end = 0; at < words.size(); at = end + 1) {
      end = std::min(words.find(' ', at), words.size());
      words_.insert(words.substr(at, end - at));
    }
  }

  bool contains(std::string_view word) const {
    std::string lower;
    for (std::size_t at = 0; at < word.size();) append_char(lower, u_tolower(next_char(word, at)));
    return words_.contains(lower);
  }

 private:
  std::set<std::string_view> words_;
};

}  // namespace

bool is_leading_abbreviation(std::string_view word) {
  static const WordSet words(
      "art capt cf ch col dr e.g eq fig gen gov hon i.e lieut lt messrs mr mrs ms mt p.s prof rep "
      "rev "
      "sec "
      "sen sgt v viz vol vs "                                             // en
      "abb abs bspw bzw d.h evtl fr ggf hr ing inkl nr sog u.a vgl z.b "  // de
      "mgr mlle mme p.ex dott dra sig sr sra srta p.ej "                  // fr, it, es
      "bijv dhr mevr o.a bl.a f.eks t.ex esim "                           // nl, sv, da, fi
      "m.in np tj tzn tzw např tzv "                                      // pl, cs
      "им напр проф см т.е ул");                                          // ru
  return words.contains(word);
}

bool is_long_abbreviation(std::string_view word) {
  static const WordSet words(
      "admin approx assn assoc asst atty calif chap comdr cmdr corp dept eqn excl figs govt incl "
      "insp intl messrs natl para pres prof resp sect sept suppl supt trans transl univ vols "  // en
      "abschn allg altgr amerik anschl aufl bzgl dipl ehem eigtl einschl engl entspr exkl franz "
      "gebr gegr geogr gest griech hrsg insb insbes ital jahrh kath latein mind mrd österr poln "
      "röm russ span tschech ungar urspr verh zzgl "  // de
      "apdo arch avda boul coll dcha dpto dott exma exmo excma excmo févr ilmo izda janv juil "
      "mlles mmes núm págs profa sigg sras sres aprox "                // fr, es, it, pt
      "bijv blz mevr zgn dvs hhv huom jne kpl milj nk tekn valt yms "  // nl, Nordic
      "inż nadkom paraf podkom płk ppłk prez mudr judr phdr rndr např popř příp resp doç yrd "  // pl, cs, tr
      "акад англ букв греч докт доц др-греч исп итал канд млрд напр пер просп проф респ "
      "рожд сокр франц вул "  // ru, uk
      "प्रो श्री");
  return words.contains(word);
}

bool is_short_word(std::string_view word) {
  static const WordSet words(
      "act add age ago air all are arm ask bad bag bed big box boy bus buy can car cat cry cup cut "
      "day did die do dog dry eat end eye far fee few fit fix fly fun gas get go god guy had has "
      "her him his hit hot ice in is it job joy key kid law lie lot low man map me men new not "
      "now off oil old on one out own pay put red run sad saw say sea see set she sit six sky so "
      "son sun tax tea ten to too top try two up us use war was way web why win won yes yet you "  // en
      "ab an auf aus bei dar ein gab gut hat hin ist los mit nie sei sie tag tun um vor weg zu "  // de
      "ami ans eau été eux fin jeu là lui mer moi nom pas peu roi rue vie "  // fr
      "año así día hoy ley más mes país paz vez fa più qui ano dia "         // es, it, pt
      "aan af mee toe uit lat się był nie let "                              // nl, pl, cs
      "был век год дня дом его ему её лет мир нет раз "                      // ru
      "है हैं था थी थे थीं गया गई गए हुआ हुई हुए दी की किया दिया लिया हो होगा होगी");
  return words.contains(word);
}

bool is_name_particle(std::string_view word) {
  static const WordSet words("da de du el l la le lo o");
  return words.contains(word);
}

bool is_sentence_starter(std::string_view word) {
  static const WordSet words(
      "a according after all also although an and another any are as at because before both but by "
      "can despite did do does during each even every finally for from had has have he her here "
      "his "
      "how however i if in instead is it its just let many maybe meanwhile more most my no not now "
      "of on once one only other our over please several she since so some still such thank thanks "
      "that the their then there therefore these they this those though thus to today two under "
      "unfortunately until was we what when where whether which while who why with would yes yet "
      "you your dr mr mrs ms "  // en
      "aber allerdings als am anschließend auch auf aus außerdem bei beim bereits bis dabei "
      "daher damit danach dann darauf das dazu dem den denn der deshalb die dies diese dieser "
      "dieses doch dort durch ein eine einen einer er erst es für heute hier ich ihr ihre im jetzt "
      "leider man mit nach neben nicht noch nun nur schon sein seine seit sie später trotz über um "
      "und unter vor während warum wenn wer wie wir zu zudem zum zur "  // de
      "à ainsi alors après au aujourd avec c ce cela celle celui cependant ces cet cette comme "
      "dans "
      "depuis dès elle elles en enfin ensuite et il ils j je les leur lors mais mme nous par "
      "pendant "
      "pour pourtant puis quand sa selon ses si son sur tous tout toutefois un une vous "  // fr
      "además aunque con cuando desde después durante ella ellos esta estas este esto estos las "
      "los "
      "para pero por según sin su sus también tras una yo "                              // es
      "anche dopo gli inoltre ma nel nella non per questa questo secondo tuttavia "      // it
      "ela ele eles em isso mas não os um uma "                                          // pt
      "bij daarna dat deze dit een het hij ik maar met na ook op toen voor wij ze zij "  // nl
      "det denna detta efter han hon hun jag jeg men och og på vi "                      // Nordic
      "ei hän jos kun mutta myös nyt se sen tämä "                                       // fi
      "ale czy jak jest już nie od po podle přes tak ten to w z "                        // pl, cs
      "ancak ama bir bu az egy "                                                         // tr, hu
      "а в во все для его если за и из их к как когда кроме мы на не но однако он она они от по "
      "после при с также так там у это этот эта эти я");  // ru
  return words.contains(word);
}

}  // namespace spillway::tokenizing
