#include "core/secrets.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace weir {
namespace {

constexpr std::string_view hidden = "(hidden)";

/// Whether a key or a flag of this name has a secret as its value. "sasl.password", "apiKey" and "--token"
/// do.
bool names_secret(std::string_view name) {
    // The last three are the names under which librdkafka takes keys and tokens.
    constexpr std::array marks{"password",      "passwd", "passphrase", "secret",           "token",
                               "credential",    "apikey", "accesskey",  "authkey",          "privatekey",
                               "authorization", "keypem", "jaasconfig", "oauthbearerconfig"};
    // These say where the secret is kept.
    constexpr std::array places{"file", "path", "location", "url"};
    std::string letters = lower_case(name);
    std::erase_if(letters, [](char letter) { return letter < 'a' || letter > 'z'; });
    return std::ranges::any_of(marks, [&](const char* mark) { return letters.find(mark) != letters.npos; }) &&
           std::ranges::none_of(places, [&](const char* place) { return letters.ends_with(place); });
}

/// Whether the word of a command that follows this one is a secret.
bool announces_secret(std::string_view word) {
    return (word.starts_with('-') && word.find('=') == word.npos && names_secret(word)) || word == "Bearer" ||
           word == "Basic";
}

/// Hides the password in "scheme://user:password@host" and in "password=value".
std::string hide_in_word(std::string word) {
    if (const std::size_t scheme = word.find("://"); scheme != word.npos) {
        const std::size_t colon = word.find_first_of(":/,", scheme + 3);
        const std::size_t at = word.rfind('@', word.find('/', colon));
        // In a list of channel addresses, an @ after a comma means "bind".
        if (colon != word.npos && word[colon] == ':' && at != word.npos && at > colon &&
            word[at - 1] != ',') {
            word.replace(colon + 1, at - colon - 1, hidden);
        }
    }
    for (std::size_t start = 0, equals = 0; (equals = word.find('=', start)) != word.npos;
         start = equals + 1) {
        const std::string_view before = std::string_view(word).substr(start, equals - start);
        if (names_secret(before.substr(before.find_last_of("?&;,/") + 1))) {
            return word.substr(0, equals + 1).append(hidden);
        }
    }
    return word;
}

/// Takes the words of a command in turn, whether they are the items of a list or stand in one text.
class WordFilter {
public:
    std::string hide(std::string_view text) {
        std::string result;
        for (std::size_t start = 0; start <= text.size();) {
            const std::size_t end = std::min(text.find(' ', start), text.size());
            result += start == 0 ? "" : " ";
            if (const std::string word(text.substr(start, end - start)); !word.empty()) {
                result += hide_word(word);
                previous_ = word;
            }
            start = end + 1;
        }
        return result;
    }

private:
    std::string hide_word(const std::string& word) const {
        if ((previous_ == "-u" || previous_ == "--user") && word.find(':') != word.npos) {
            return word.substr(0, word.find(':') + 1).append(hidden);
        }
        return announces_secret(previous_) ? std::string(hidden) : hide_in_word(word);
    }

    std::string previous_;
};

Value filtered(const Value& given, bool is_secret, WordFilter& words) {
    if (given.is_map()) {
        Value map = Value::map();
        for (const Value::Entry& entry : given.entries()) {
            // A device or a field may have any name, and is no secret for that.
            const bool is_field = entry.value.has("offset") || entry.value.has("type");
            WordFilter own;
            map.append({entry.key, entry.key_place,
                        filtered(entry.value, !is_field && (is_secret || names_secret(entry.key)), own)});
        }
        return map;
    }
    if (given.is_list()) {
        Value list = Value::list();
        for (const Value& item : given.items()) {
            list.push(filtered(item, is_secret, words));
        }
        return list;
    }
    if (is_secret && !given.is_null()) {
        return hidden;
    }
    return given.kind() == Value::Kind::text ? Value(words.hide(given.as_text())) : given;
}

}  // namespace

Value without_secrets(const Value& configuration) {
    WordFilter words;
    return filtered(configuration, false, words);
}

}  // namespace weir
