package config

import (
	"errors"
	"net/url"
	"regexp"
)

// SecretURL is a URL that may hold a token, and so is never printed.
type SecretURL string

func parseWebURL(text string) (_ *url.URL, ok bool) {
	u, err := url.Parse(text)
	if err != nil {
		return nil, false
	}
	return u, (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// Set takes the empty text for none.
func (s *SecretURL) Set(text string) error {
	if _, ok := parseWebURL(text); !ok && text != "" {
		return errors.New("expected a URL that begins with https:// or http://")
	}
	*s = SecretURL(text)
	return nil
}

func (SecretURL) String() string { return "(hidden)" }

// HideURLs returns a configuration file's text with no URL in it. It does not parse the text, which may be bad.
func HideURLs(text string) string {
	return regexp.MustCompile(`(?i)(https?://)[^\s"']+`).ReplaceAllString(text, "${1}(hidden)")
}
