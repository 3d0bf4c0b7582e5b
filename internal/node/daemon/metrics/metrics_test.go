package metrics

import (
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"gracebridge/internal/node/drain/journal"
)

func TestTheManualListsEachMetric(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	name := regexp.MustCompile(`gracebridge_\w+`)
	descriptions := make(chan *prometheus.Desc, 1000)
	New(journal.History{}, false).registry.Describe(descriptions)
	close(descriptions)
	var served []string
	for description := range descriptions {
		served = append(served, name.FindAllString(description.String(), 1)...)
	}
	listed := name.FindAllString(string(manual), -1)
	slices.Sort(served)
	slices.Sort(listed)
	if !slices.Equal(served, listed) {
		t.Errorf("served: %v\nlisted: %v", served, listed)
	}
}
