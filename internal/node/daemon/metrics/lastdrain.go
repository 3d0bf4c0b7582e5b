package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/report"
)

var (
	drainStart    = prometheus.NewDesc("gracebridge_last_drain_start_time_seconds", "When the last drain began.", nil, nil)
	drainDuration = prometheus.NewDesc("gracebridge_last_drain_duration_seconds", "How long the last drain took.", nil, nil)
	drainSuccess  = prometheus.NewDesc("gracebridge_last_drain_success",
		"Whether the last drain stopped every pod and unmounted every volume.", nil, nil)
	drainContainers = prometheus.NewDesc("gracebridge_last_drain_containers", "The last drain's containers.", []string{"outcome"}, nil)
)

// lastDrain has no series until a drain has ended.
type lastDrain struct{ history journal.History }

func (lastDrain) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{drainStart, drainDuration, drainSuccess, drainContainers} {
		descriptions <- d
	}
}

func (l lastDrain) Collect(metrics chan<- prometheus.Metric) {
	last, err := l.history.Load("")
	if err != nil || last.Outcome == report.Running {
		return
	}
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	gauge(drainStart, float64(last.StartedAt.Unix()))
	gauge(drainDuration, time.Duration(last.Took).Seconds())
	gauge(drainSuccess, oneIf(last.Err() == nil))
	for _, outcome := range []report.Outcome{report.Finished, report.Killed, report.Survived, report.Interrupted, report.Unknown} {
		gauge(drainContainers, float64(last.Count(outcome)), string(outcome))
	}
}
