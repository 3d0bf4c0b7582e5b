package drain

import (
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
				if r := n.drain(time.Hour); r.Err() != nil {
					b.Fatal(r.Err())
				}
			}
		})
	}
}
