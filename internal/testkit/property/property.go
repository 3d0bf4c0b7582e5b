// Package property runs the property tests from a fixed seed.
package property

import (
	"errors"
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// Passing -rapid.seed explores other inputs.
var seed = sync.OnceValue(func() error {
	if flag.Lookup("rapid.seed").Value.String() != "0" {
		return nil
	}
	// The seed reproduces a failure, so no file needs to.
	return errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true"))
})

// Check is rapid.Check, with the same inputs on every run.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := seed(); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property)
}
