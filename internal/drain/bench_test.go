package drain

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"
)

// BenchmarkDrain is our own cost: the stand-in's containers exit at once.
func BenchmarkDrain(b *testing.B) {
	for _, count := range []int{250, 2500} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				n := newFakeNode()
				for i := range count {
					n.add(fakeContainer{name: fmt.Sprint(i), pod: fmt.Sprint("pod", i/2), grace: 30})
				}
				encode := func(j *Journal) { _, _ = json.Marshal(j) }
				if r := finish(b.Context(), n.drain(b, newJournal(time.Hour), encode, encode)); r.Err() != nil {
					b.Fatal(r.Err())
				}
			}
		})
	}
}
