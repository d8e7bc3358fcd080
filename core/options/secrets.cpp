#include "core/options/secrets.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace weir {
namespace {

constexpr std::string_view hidden = "(hidden)";

/// Whether a key or flag with this name holds a secret, as "sasl.password", "apiKey" and "--token" do.
bool names_secret(std::string_view name) {
    // The last three are the names under which librdkafka takes keys and tokens.
    constexpr std::array marks{"password",      "passwd", "passphrase", "secret",           "token",
                               "credential",    "apikey", "accesskey",  "authkey",          "privatekey",
                               "authorization", "keypem", "jaasconfig", "oauthbearerconfig"};
    // A name with one of these endings holds only the secret's location.
    constexpr std::array places{"file", "path", "location", "url"};
    std::string letters = lower_case(name);
    std::erase_if(letters, [](char letter) { return letter < 'a' || letter > 'z'; });
    return std::ranges::any_of(marks, [&](const char* mark) { return letters.find(mark) != letters.npos; }) &&
           std::ranges::none_of(places, [&](const char* place) { return letters.ends_with(place); });
}

/// Whether the next word of a command is a secret.
bool announces_secret(std::string_view word) {
    const bool is_flag = word.starts_with('-') && word.find_first_of("=:") == word.npos;
    return (is_flag && (names_secret(word) || word == "--pass")) || word == "Bearer" || word == "Basic" ||
           word == "sshpass";
}

/// Hides the password in "scheme://user:password@host", and the token in "https://token@host".
std::string hide_in_url(std::string word) {
    const std::size_t scheme = word.find("://");
    const std::size_t at = word.rfind('@');
    // In a list of channel addresses, an @ after a comma means "bind".
    if (scheme == word.npos || at == word.npos || at < scheme || word[at - 1] == ',') {
        return word;
    }
    const std::size_t user = scheme + 3;
    const std::size_t end = word.find_first_of(":/@", user);
    if (word[end] == ':') {
        word.replace(end + 1, at - end - 1, hidden);
    } else if (word[end] == '@' && word.find("http") < scheme) {
        word.replace(user, end - user, hidden);
    }
    return word;
}

/// Where the secret starts in "password=value", "X-Api-Key:value" or "--user=name:password", or npos.
std::size_t secret_in(std::string_view word, std::string_view previous) {
    const bool has_user =
        previous == "-u" || previous == "--user" || word.starts_with("-u") || word.starts_with("--user=");
    if (const std::size_t colon = word.find(':'); has_user && colon != word.npos) {
        return colon + 1;
    }
    for (std::size_t start = 0, end = 0; (end = word.find_first_of("=:", start)) != word.npos;
         start = end + 1) {
        const std::string_view before = word.substr(start, end - start);
        if (names_secret(before.substr(before.find_last_of("?&;,/") + 1))) {
            return end + 1;
        }
    }
    return word.npos;
}

/// Hides secrets in a command word by word, whether the command is a list or a single string.
class WordFilter {
public:
    /// A secret may be quoted and contain spaces, so everything after its start is hidden.
    std::string hide(std::string_view text) {
        constexpr std::string_view spaces = " \t\r\n";
        std::string result;
        for (std::size_t done = 0, start = 0; (start = text.find_first_not_of(spaces, done)) != text.npos;) {
            result += text.substr(done, start - done);
            done = std::min(text.find_first_of(spaces, start), text.size());
            const std::string word = hide_in_url(std::string(text.substr(start, done - start)));
            const std::size_t secret = announces_secret(previous_) ? 0 : secret_in(word, previous_);
            if (secret != word.npos) {
                // After "sshpass", the password follows its flag.
                previous_ = word == "-p" && done == text.size() ? "--password" : "";
                return result.append(word.substr(0, secret)).append(hidden);
            }
            result += word;
            previous_ = word;
        }
        return result.append(text.substr(text.find_last_not_of(spaces) + 1));
    }

private:
    std::string previous_;
};

Value filtered(const Value& given, bool is_secret, WordFilter& words) {
    if (given.is_map()) {
        Value map = Value::map();
        for (const Value::Entry& entry : given.entries()) {
            // Users name devices and fields freely, so such a name does not imply a secret.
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
