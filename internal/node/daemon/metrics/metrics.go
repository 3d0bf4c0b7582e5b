// Package metrics is the daemon's Prometheus endpoint. No label has a value that
// a pod or a client chooses.
package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"
	"google.golang.org/grpc/codes"

	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/notice"
	"gracebridge/internal/plan"
)

// Metrics holds the counters and gauges of one daemon.
type Metrics struct {
	Reloads, RepairErrors prometheus.Counter
	NRIRegistered         prometheus.Gauge

	registry    *prometheus.Registry
	calls       *prometheus.CounterVec
	durations   *prometheus.HistogramVec
	containers  *prometheus.GaugeVec
	drainActive *prometheus.GaugeVec
	cordonLeft  *prometheus.GaugeVec
	repairs     prometheus.Counter

	noticesFailing, notices, noticeDeadline *prometheus.GaugeVec
	planned, budget, cutShort               *prometheus.GaugeVec
}

// New reads the last drain from the history at each scrape.
func New(history journal.History, badConfig bool) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector(), lastDrain{history})
	with := promauto.With(registry)
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts{Name: name, Help: help} }
	gauge := func(name, help string) prometheus.GaugeOpts { return prometheus.GaugeOpts{Name: name, Help: help} }
	// A gauge that is a vector is absent until it is known.
	optional := func(name, help string) *prometheus.GaugeVec { return with.NewGaugeVec(gauge(name, help), nil) }

	with.NewGauge(gauge("gracebridge_config_valid", "Whether the daemon could use the configuration file.")).Set(oneIf(!badConfig))
	return &Metrics{
		registry:      registry,
		Reloads:       with.NewCounter(counter("gracebridge_systemd_reloads_total", "Live reloads of systemd by the daemon.")),
		RepairErrors:  with.NewCounter(counter("gracebridge_repair_errors_total", "Passes of repair that failed.")),
		repairs:       with.NewCounter(counter("gracebridge_repairs_total", "Drop-ins written for running scopes whose settings differed.")),
		NRIRegistered: with.NewGauge(gauge("gracebridge_nri_registered", "Whether the NRI plugin is registered.")),
		containers: with.NewGaugeVec(gauge("gracebridge_containers", "Running containers at the last pass of repair."),
			[]string{"protected"}),
		planned: optional("gracebridge_planned_drain_duration_seconds",
			"The longest that the running pods could take to stop."),
		budget: optional("gracebridge_drain_budget_seconds",
			"The time that a drain has for all pods, within systemd's and the platform's limits."),
		cutShort: optional("gracebridge_planned_pods_cut_short",
			"Running pods that would get less time than they ask for."),
		noticesFailing: optional("gracebridge_notice_service_failing",
			"Whether the latest request for any of the cloud's notices failed."),
		notices:        optional("gracebridge_notices", "Notices that the cloud lists for this machine."),
		noticeDeadline: optional("gracebridge_notice_deadline_time_seconds", "When the cloud may next cut the power."),
		cordonLeft:     optional("gracebridge_cordon_left", "Whether the Node has a drain's cordon, with no drain running."),
		drainActive: optional("gracebridge_drain_unit_active",
			"Whether the drain unit was active at the last pass of repair."),
		calls: with.NewCounterVec(counter("gracebridge_proxy_calls_total", "Proxied calls that have ended."),
			[]string{"method", "code"}),
		durations: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "gracebridge_proxy_call_duration_seconds", Help: "How long proxied calls took, the runtime's time included.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
		}, []string{"method"}),
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// Proxied is a shim.Proxy's Observe.
func (m *Metrics) Proxied(method string, code codes.Code, took time.Duration) {
	// A status can carry any number.
	if code > codes.Unauthenticated {
		code = codes.Unknown
	}
	m.calls.WithLabelValues(method, code.String()).Inc()
	m.durations.WithLabelValues(method).Observe(took.Seconds())
}

// Repaired records a pass of repair.
func (m *Metrics) Repaired(repair bridge.Repair, containers []survey.Container) {
	m.repairs.Add(float64(repair.Written))
	m.drainActive.WithLabelValues().Set(oneIf(repair.DrainActive))
	counts := map[bool]float64{true: 0, false: 0}
	for _, c := range containers {
		counts[c.Protected]++
	}
	for protected, count := range counts {
		m.containers.WithLabelValues(strconv.FormatBool(protected)).Set(count)
	}
}

// CordonLeft records whether the Node has a drain's cordon, with no drain running.
func (m *Metrics) CordonLeft(left bool) { m.cordonLeft.WithLabelValues().Set(oneIf(left)) }

// Planned records what a shutdown would do now.
func (m *Metrics) Planned(p plan.Plan) {
	m.planned.WithLabelValues().Set(time.Duration(p.Longest).Seconds())
	m.budget.WithLabelValues().Set(time.Duration(p.Phases[len(p.Phases)-1].Deadline).Seconds())
	m.cutShort.WithLabelValues().Set(float64(p.CutShort()))
}

// Notices records what is known of the cloud's notices.
func (m *Metrics) Notices(status notice.Status) {
	m.noticesFailing.WithLabelValues().Set(oneIf(len(status.Problems) > 0))
	m.notices.WithLabelValues().Set(float64(len(status.Notices)))
	if next := status.Next(time.Now()); next.Deadline.IsZero() {
		m.noticeDeadline.Reset()
	} else {
		m.noticeDeadline.WithLabelValues().Set(float64(next.Deadline.Unix()))
	}
}

// Serve listens in the background until stop is called, which is never nil.
func (m *Metrics) Serve(address string, ready func(context.Context) error) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return func() {}, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	// Connections to this port must not use up the descriptors that the proxy needs.
	go func() { _ = server.Serve(netutil.LimitListener(listener, 32)) }()
	return func() { _ = server.Close() }, nil
}
