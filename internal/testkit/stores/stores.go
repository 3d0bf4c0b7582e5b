// Package stores checks that what an earlier release has stored opens whole.
package stores

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"
)

// RequireKept fails the test unless the value that was read from stored JSON encodes to the same again.
func RequireKept[T any](t *testing.T, stored []byte, read T) {
	t.Helper()
	again, err := json.Marshal(read)
	var want, got any
	if err := errors.Join(err, json.Unmarshal(stored, &want), json.Unmarshal(again, &got)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("stored %s\nand read %s (%v)", stored, again, err)
	}
}
