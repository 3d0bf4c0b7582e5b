package main

import (
	"errors"
	"time"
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
