package shim

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"

	"gracebridge/grace"
	"gracebridge/internal/node/bridge"
	"gracebridge/oci"
)

func TestPluginAnnotatesOnlyWhereThatIsSafeAndWorks(t *testing.T) {
	for _, c := range []struct {
		runtime, otherKey string
		annotates         bool
	}{
		{"containerd", "other", true},
		{"containerd", oci.AfterKey, false},
		{"cri-o", "other", false},
	} {
		dropIns := bridge.DropIns{Dir: t.TempDir()}
		p := &plugin{bridge: Bridge{DropIns: dropIns, Log: quietLog()}}
		_, err := p.Configure(t.Context(), "", c.runtime, "")
		check(t, err)
		// On the fake clock, a slow disk cannot run the answer out of time.
		synctest.Test(t, func(t *testing.T) {
			adjustment, _, err := p.CreateContainer(t.Context(), &api.PodSandbox{Id: "ab"},
				&api.Container{Id: "cd", Annotations: map[string]string{grace.TerminationKey: "88", c.otherKey: "x"}})
			check(t, err)
			written, err := dropIns.List()
			check(t, err)
			if annotated := adjustment.GetAnnotations()[oci.TimeoutKey] == "uint64 88000000"; annotated != c.annotates || (len(written) == 1) == c.annotates {
				t.Errorf("%+v: got %v and drop-ins %v", c, adjustment, written)
			}
		})
	}
}

type stuckDropIns struct{ DropIns }

func (stuckDropIns) Write(grace.Unit, grace.Settings) error {
	time.Sleep(time.Minute)
	return nil
}

func TestPluginAnswersInTimeWhenTheDiskDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &plugin{bridge: Bridge{DropIns: stuckDropIns{}, Log: quietLog()}}
		p.runtime.Store(int32(grace.CRIO))
		start := time.Now()
		if _, _, err := p.CreateContainer(t.Context(), nil, &api.Container{Id: "cd"}); err != nil || time.Since(start) > time.Second {
			t.Errorf("answered after %s: %v", time.Since(start), err)
		}
		time.Sleep(time.Minute)
	})
}
