//go:build e2e

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gracebridge/integration/controlplane"
	"gracebridge/internal/config"
	"gracebridge/internal/node/daemon/lifecycle"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
	"gracebridge/internal/plan"
	"gracebridge/internal/report"
	"gracebridge/internal/wait"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fault is what goes wrong at a machine's next reboot.
type fault int32

const (
	noFault fault = iota
	drainFails
	killsAContainer
	staysOff
)

// machine runs the daemon's own code for the cluster, with a node's credentials. It plays kubelet, the drain and the reboot.
type machine struct {
	t        *testing.T
	api      *controlplane.ControlPlane
	name     string
	settings config.Config
	paths    config.Paths
	// pause is how long its drain takes, and its boot.
	pause atomic.Int64
	work  *sync.WaitGroup

	fault            atomic.Int32
	reboots          atomic.Int32
	draining, failed atomic.Bool
	stopDaemon       atomic.Pointer[func()]
}

func newMachine(t *testing.T, api *controlplane.ControlPlane, root string, meta metav1.ObjectMeta, work *sync.WaitGroup) *machine {
	m := &machine{t: t, api: api, name: meta.Name, settings: config.Default(), paths: config.PathsUnder(root), work: work}
	m.settings.NodeName, m.settings.RemoteControl, m.settings.Chosen.Kubeconfig = m.name, true, "/kubeconfig"
	check(t, os.MkdirAll(m.paths.Host("/proc/sys/kernel/random"), 0o755))
	writeKubeconfig(t, api, root, api.Address, "system:node:"+m.name, "system:nodes")
	_, err := api.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: meta}, metav1.CreateOptions{})
	check(t, err)
	return m
}

func writeKubeconfig(t *testing.T, api *controlplane.ControlPlane, dir, address, user, group string) string {
	ca, identity, kubeconfig := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "identity.pem"), filepath.Join(dir, "kubeconfig")
	for path, content := range map[string]string{ca: api.CertificatePEM, identity: api.Issue(user, group), kubeconfig: controlplane.Kubeconfig(address, ca, identity)} {
		check(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return kubeconfig
}

func (m *machine) must(err error) {
	if err != nil && m.t.Context().Err() == nil {
		m.t.Errorf("%s: %v", m.name, err)
	}
}

func (m *machine) setReady(status corev1.ConditionStatus, nodeInfo string) {
	_, err := m.api.CoreV1().Nodes().PatchStatus(m.t.Context(), m.name,
		fmt.Appendf(nil, `{"status": {"nodeInfo": {%s}, "conditions": [{"type": "Ready", "status": %q}]}}`, nodeInfo, status))
	m.must(err)
}

func (m *machine) boot() {
	id, booted, stopped := rand.Text(), time.Now(), make(chan struct{})
	m.must(os.WriteFile(m.paths.Host("/proc/sys/kernel/random/boot_id"), []byte(id+"\n"), 0o600))
	ctx, cancel := context.WithCancel(m.t.Context())
	m.stopDaemon.Store(new(func() {
		cancel()
		<-stopped
	}))
	m.draining.Store(false)
	m.work.Go(func() {
		defer close(stopped)
		log, updated, noEnding := &logrus.Logger{Out: io.Discard}, wait.NewBell(), func() plan.Ending { return plan.Ending{} }
		state := &lifecycle.Machine{
			RemoteControl: true, Paths: m.paths, Log: log, Host: m, Ending: noEnding, Updated: updated,
			Uptime: func() time.Duration { return time.Since(booted) }, CordonLeft: func(bool) {},
		}
		state.Load()
		var running sync.WaitGroup
		defer running.Wait()
		running.Go(func() { state.Run(ctx) })
		(&kube.Watcher{
			Config: m.settings, Paths: m.paths, Log: log, Reports: journal.HistoryAt(m.paths), Lifecycle: state, Updated: updated,
			Assessment: func() kube.Assessment {
				return kube.Assessment{Known: true, Drains: true, Verdict: nodeapi.Verdict{Status: corev1.ConditionTrue, Reason: nodeapi.ProtectedReason}}
			},
			Draining: m.Draining, Drained: m.Drained, PodsChanged: func() {}, Ending: noEnding,
		}).Run(ctx)
	})
	wait.For(ctx, time.Duration(m.pause.Load()))
	m.setReady(corev1.ConditionTrue, fmt.Sprintf(`"bootID": %q`, id))
}

// crash leaves it off.
func (m *machine) crash() {
	(*m.stopDaemon.Load())()
	m.setReady(corev1.ConditionUnknown, "")
}

func (m *machine) Draining() bool { return m.draining.Load() }

func (m *machine) Drained(context.Context) bool { return m.draining.Load() }

func (m *machine) Begin(context.Context, nodeapi.Request) error {
	if m.draining.Swap(true) {
		return errors.New("a drain is already under way")
	}
	m.work.Go(func() {
		ctx, happens := m.t.Context(), fault(m.fault.Swap(int32(noFault)))
		client, err := kube.Connect(m.settings, m.paths)
		for m.must(err); ctx.Err() == nil && client.Cordon(ctx, "kubectl", time.Now()) != nil; {
			continue
		}
		wait.For(ctx, time.Duration(m.pause.Load()))
		if happens == drainFails {
			m.failed.Store(true)
			m.draining.Store(false)
			return
		}
		if happens == killsAContainer {
			killed := &report.Pod{Namespace: "shop", Name: "db", Stopped: true, Containers: []*report.Container{{Name: "db", Outcome: report.Killed}}}
			m.must(journal.HistoryAt(m.paths).Save(&report.Report{FormatVersion: 1, ID: "drain", StartedAt: time.Now(), Outcome: report.Completed, Pods: []*report.Pod{killed}}))
		}
		m.reboots.Add(1)
		if happens == staysOff {
			m.crash()
			return
		}
		(*m.stopDaemon.Load())()
		m.must(client.SignOff(ctx))
		m.boot()
	})
	return nil
}

func (m *machine) Finish(context.Context, nodeapi.Request) (bool, error) {
	if !m.draining.Load() && m.failed.Swap(false) {
		return true, errors.New("a budget did not let its pod go")
	}
	return false, nil
}
