//go:build cgo

package oci

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gracebridge/grace"
	"gracebridge/internal/testkit/property"
	"gracebridge/internal/testkit/runcprops"
)

func TestRuncAcceptsWhatWeEmit(t *testing.T) {
	text := rapid.OneOf(
		rapid.String(),
		rapid.StringMatching(`[-+]?[0-9]{1,25}`),
		rapid.StringMatching(`[0-9a-f'\[\], \n]{1,8}`),
		rapid.Map(rapid.Int64(), func(n int64) string { return strconv.FormatInt(n, 10) }),
	)
	keys := rapid.SampledFrom([]string{grace.TerminationKey, grace.DeletionKey, grace.FieldKey})
	property.Check(t, func(t *rapid.T) {
		var policy grace.Policy
		policy.Min = time.Duration(rapid.Int64Range(1, 1e5).Draw(t, "min")) * time.Millisecond
		policy.Max = policy.Min + time.Duration(rapid.Int64Range(0, 1e6).Draw(t, "span"))*time.Second
		policy.RuntimeUnit, _ = grace.ParseUnit(rapid.OneOf(text, rapid.StringMatching(`[a-z@:.-]{1,9}`)).Draw(t, "unit") + ".service")
		sandbox, _ := grace.ParseID(text.Draw(t, "sandbox"))
		period, _ := grace.OfContainer(
			grace.Metadata{Annotations: rapid.MapOf(keys, text).Draw(t, "annotations")},
			grace.Metadata{Labels: rapid.MapOf(keys, text).Draw(t, "labels")})
		settings := policy.Settings(grace.Containerd, period, sandbox)

		properties, err := runcprops.Derive(Annotate(nil, settings))
		if err != nil {
			t.Fatal(err)
		}
		microseconds, set := properties["TimeoutStopUSec"].Value().(uint64)
		timeout := time.Duration(microseconds) * time.Microsecond
		if set != period.Known() || set && (timeout < policy.Min || timeout > policy.Max) {
			t.Fatalf("period %v gave timeout %s under %+v", period, timeout, policy)
		}
		for name, want := range map[string][]grace.Unit{"After": settings.After, "Before": settings.Before} {
			got, _ := properties[name].Value().([]string)
			if !slices.EqualFunc(got, want, func(a string, b grace.Unit) bool { return a == string(b) }) {
				t.Fatalf("%s: runc read %q, want %q", name, got, want)
			}
		}
		if properties["DefaultDependencies"].Value() != true {
			t.Fatalf("DefaultDependencies: runc read %v", properties["DefaultDependencies"])
		}
	})
}

func TestOtherSpellingCannotWin(t *testing.T) {
	annotations := Annotate(map[string]string{timeoutAliasKey: "1"}, grace.Settings{Timeout: 88 * time.Second})
	if _, kept := annotations[timeoutAliasKey]; kept || annotations[TimeoutKey] != "uint64 88000000" {
		t.Errorf("got %v", annotations)
	}
}
