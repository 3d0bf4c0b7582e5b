package bridge

import (
	"fmt"
	"os"
	"testing"
	"time"

	"gracebridge/grace"
)

// BenchmarkRepair is the worst pass, in which every scope differs.
func BenchmarkRepair(b *testing.B) {
	for _, count := range []int{250, 2500} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			manager := &fakeSystemd{states: map[grace.Unit]State{}}
			var targets []Target
			for i := range count {
				unit := grace.Unit(fmt.Sprintf("crio-%064x.scope", i))
				targets, manager.states[unit] = append(targets, Target{unit, grace.Settings{Timeout: time.Minute}}), State{}
			}
			b.ReportAllocs()
			for b.Loop() {
				// In memory, as /run is.
				dir, err := os.MkdirTemp("/dev/shm", "repair")
				check(b, err)
				b.Cleanup(func() { _ = os.RemoveAll(dir) })
				if repair, err := (DropIns{dir}).Repair(b.Context(), manager, targets); err != nil || repair.Written != count {
					b.Fatal(repair.Written, err)
				}
			}
		})
	}
}
