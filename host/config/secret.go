package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// minHidden is the length from which a value that is only perhaps a secret is hidden. Hiding shorter ones, such as "1"
// or "prod", would garble ordinary messages.
const minHidden = 8

var (
	// credentialName matches the names of headers and URL options that carry credentials.
	credentialName = regexp.MustCompile(`(?i)authorization|cookie|token|secret|passw|credential|signature|(api|access|subscription|functions)[-_]?key|^(x-)?(auth|key|sig)$`)
	urlUser        = regexp.MustCompile(`://([^/@:\s]*)(?::([^/\s]*))?@`)
	urlOption      = regexp.MustCompile(`[?&]([^=&#]+)=([^&#]+)`)
	// bareAddress is a URL that has no room for a secret outside its user information.
	bareAddress = regexp.MustCompile(`^\w+://[^/?#@]+/?$`)
	numeric     = regexp.MustCompile(`^[\d.]+$`)
)

func (r *reader) hide(secrets ...string) {
	for _, secret := range secrets {
		if strings.TrimSpace(secret) != "" {
			r.secrets = append(r.secrets, secret)
		}
	}
}

// hideLikely hides what looks secret in a text that no schema marks so.
func (r *reader) hideLikely(e *expansion) {
	for _, value := range e.values {
		if len(value) >= minHidden && !bareAddress.MatchString(value) && !numeric.MatchString(value) {
			r.hide(value)
		}
	}
	if !strings.Contains(e.text, "://") {
		return
	}
	for _, user := range urlUser.FindAllStringSubmatch(e.text, -1) {
		if user[2] == "" && len(user[1]) >= minHidden {
			r.hideEscaped(user[1]) // A long user name without a password is a token.
		}
		r.hideEscaped(user[2])
	}
	for _, option := range urlOption.FindAllStringSubmatch(e.text, -1) {
		if credentialName.MatchString(option[1]) {
			r.hideEscaped(option[2])
		}
	}
}

func (r *reader) hideEscaped(secret string) {
	plain, _ := url.PathUnescape(secret)
	r.hide(secret, plain)
}

// hideHeader hides a value of a free-form map if its name suggests a credential, also without a scheme like "Bearer".
func (r *reader) hideHeader(name, value string) {
	if credentialName.MatchString(name) {
		_, credential, _ := strings.Cut(value, " ")
		r.hide(value, credential)
	}
}

func distinct(secrets []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(secrets)))
}
