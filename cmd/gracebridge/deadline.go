package main

import (
	"errors"
	"fmt"
	"time"
	"unicode/utf8"
)

// deadline is a flag that takes a time, or a duration from now.
type deadline struct{ time.Time }

func (d *deadline) Set(text string) error {
	at, err := time.Parse(time.RFC3339, text)
	if left, notDuration := time.ParseDuration(text); notDuration == nil {
		at, err = time.Now().Add(left), nil
	}
	if err != nil {
		return errors.New("expected a duration such as 5m, or a time such as 2030-01-31T22:00:00Z")
	}
	if !at.After(time.Now()) {
		return errors.New("that time has passed")
	}
	d.Time = at
	return nil
}

func (d *deadline) String() string {
	if d.IsZero() {
		return ""
	}
	return d.Format(time.RFC3339)
}

func (*deadline) Type() string { return "TIME" }

// reason is a flag that takes text which goes on every pod.
type reason string

func (r *reason) Set(text string) error {
	const maxLength = 256
	if len(text) > maxLength || !utf8.ValidString(text) {
		return fmt.Errorf("expected at most %d bytes of UTF-8 text", maxLength)
	}
	*r = reason(text)
	return nil
}

func (r *reason) String() string { return string(*r) }

func (*reason) Type() string { return "TEXT" }
