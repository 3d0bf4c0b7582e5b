package report

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"gracebridge/internal/testkit/stores"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The fixture is what nodes have on disk. It may be added to, and never changed.
func TestFormatVersion1OpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/00000001-20261225-060000-abcd.json")
	check(t, err)
	r, err := Store{"testdata"}.Load("")
	check(t, err)
	if again, _ := json.Marshal(r); string(again) != strings.TrimSpace(string(stored)) {
		t.Errorf("got %s", again)
	}
	for cut := range len(stored) - 1 {
		if _, err := Parse(stored[:cut]); err == nil {
			t.Fatalf("accepted the first %d bytes", cut)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"formatVersion": 2, "pods": 1}`:      "needs a newer gracebridge",
		`{"formatVersion": 1, "pods": [null]}`: "not a report",
		`{}`:                                   "not a report",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestOrderAndRetention(t *testing.T) {
	store := Store{filepath.Join(t.TempDir(), "reports")}
	requireIDs := func(want ...string) {
		t.Helper()
		if got, err := store.IDs(); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	// The IDs are out of order, as after the clock was set back.
	for _, id := range []string{"d", "c", "b", "c", "a"} {
		check(t, store.Save(&Report{FormatVersion: 1, ID: id}))
	}
	requireIDs("a", "b", "c", "d")

	foreign := filepath.Join(store.Dir, "notes.json")
	check(t, os.WriteFile(foreign, nil, 0o644))
	for _, path := range []string{foreign, filepath.Join(store.Dir, "00000003-b.json")} {
		check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-48*time.Hour)))
	}
	check(t, store.Prune(24*time.Hour, 3))
	requireIDs("a", "c")
	_, err := os.Stat(foreign)
	check(t, err)
}

// The file in testdata/released is from a power-off under the first release.
func TestAReportOfTheFirstReleaseOpensWhole(t *testing.T) {
	files, _ := filepath.Glob("testdata/released/*.json")
	stored, err := os.ReadFile(files[0])
	check(t, err)
	r, err := Store{"testdata/released"}.Load("")
	check(t, err)
	if again, _ := json.Marshal(r); string(again) != string(stored) || !strings.HasSuffix(r.Summary(), "6 of 7 pods stopped; containers: 6 finished, 1 killed (1 not seen to exit)") {
		t.Errorf("%s: %s", r.Summary(), again)
	}
}

// Each file in testdata/fields was written by the release that it is named after, with every field set.
func TestEveryFieldOfEveryReleaseIsKept(t *testing.T) {
	for _, release := range []string{"ebd0f39", "48c8950", "803c54c"} {
		stored, err := os.ReadFile("testdata/fields/" + release + ".json")
		check(t, err)
		r, err := Parse(stored)
		check(t, err)
		stores.RequireKept(t, stored, r)
	}
}
