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
	"slices"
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
	// drained is set after a drain that keeps kubelet, and aborted by a resume.
	drained, aborted atomic.Bool
	// heldUntil is nil unless its request has a hold.
	heldUntil atomic.Pointer[time.Time]
	holdTime  time.Duration
	// bootID is nil while kubelet does not run.
	bootID     atomic.Pointer[string]
	stopDaemon atomic.Pointer[func()]
}

func newMachine(t *testing.T, api *controlplane.ControlPlane, root string, meta metav1.ObjectMeta, work *sync.WaitGroup) *machine {
	m := &machine{t: t, api: api, name: meta.Name, settings: config.Default(), paths: config.PathsUnder(root), work: work, holdTime: nodeapi.HoldTime}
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

// send repeats a write until it is answered, as a drain does.
func (m *machine) send(ctx context.Context, write func() error) {
	err := write()
	for err != nil && !kube.Refused(err) && wait.For(ctx, 50*time.Millisecond) {
		err = write()
	}
	m.must(err)
}

func (m *machine) setReady(status corev1.ConditionStatus, nodeInfo string) {
	_, err := m.api.CoreV1().Nodes().PatchStatus(m.t.Context(), m.name,
		fmt.Appendf(nil, `{"status": {"allocatable": {"pods": "110"}, "nodeInfo": {%s}, "conditions": [{"type": "Ready", "status": %q}]}}`, nodeInfo, status))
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
	m.drained.Store(false)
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
	m.bootID.Store(&id)
}

// crash leaves it off.
func (m *machine) crash() {
	(*m.stopDaemon.Load())()
	m.setReady(corev1.ConditionUnknown, "")
}

func (m *machine) Draining() bool { return m.draining.Load() }

func (m *machine) Drained(context.Context) bool { return m.draining.Load() || m.drained.Load() }

func (*machine) ResumedSince(time.Duration) bool { return false }

func (m *machine) Hold(request nodeapi.Request) error {
	if m.heldUntil.Store(nil); request.HoldsItsDrain() {
		m.heldUntil.Store(new(time.Now().Add(m.holdTime)))
	}
	return nil
}

func (m *machine) Begin(_ context.Context, request nodeapi.Request) error {
	if m.aborted.Store(request.Action == nodeapi.Resume); m.aborted.Load() {
		return nil
	}
	if m.draining.Swap(true) {
		return errors.New("a drain is already under way")
	}
	m.must(m.Hold(request))
	m.work.Go(func() { m.drain(m.t.Context(), request, fault(m.fault.Swap(int32(noFault)))) })
	return nil
}

func (m *machine) drain(ctx context.Context, request nodeapi.Request, happens fault) {
	client, err := kube.Connect(m.settings, m.paths)
	m.must(err)
	m.send(ctx, func() error {
		_, err := client.Cordon(ctx, kube.Cordon{})
		return err
	})
	result := &report.Report{FormatVersion: 1, ID: "drain", StartedAt: time.Now(), Outcome: report.Running}
	letGo := m.awaitMove(ctx, client, request, result)
	for letGo && ctx.Err() == nil && len(m.movable(ctx)) > 0 {
		for _, pod := range m.movable(ctx) {
			_ = client.EvictAsItAsks(ctx, &pod)
		}
		wait.For(ctx, 200*time.Millisecond)
	}
	wait.For(ctx, time.Duration(m.pause.Load()))
	if result.Outcome = report.Completed; happens == killsAContainer {
		killed := []*report.Container{{Name: "db", Outcome: report.Killed}}
		result.Pods = []*report.Pod{{Namespace: "shop", Name: "db", Stopped: true, Containers: killed}}
	}
	m.send(ctx, func() error { return client.Publish(ctx, nodeapi.ResultFor(result)) })
	if failed := !letGo || happens == drainFails; failed || request.Action == nodeapi.Drain {
		m.failed.Store(failed)
		m.drained.Store(!failed)
		m.draining.Store(false)
		return
	}
	m.bootID.Store(nil)
	if m.reboots.Add(1); happens == staysOff {
		m.crash()
		return
	}
	(*m.stopDaemon.Load())()
	m.send(ctx, func() error { return client.SignOff(ctx) })
	m.boot()
}

// awaitMove reports false if the hold has expired, or the drain was aborted.
func (m *machine) awaitMove(ctx context.Context, client *kube.Client, request nodeapi.Request, result *report.Report) bool {
	hold := &nodeapi.Hold{Drain: request.DrainID()}
	for _, pod := range m.movable(ctx) {
		hold.Offer(string(pod.UID), 30*time.Second)
	}
	m.send(ctx, func() error { return client.Publish(ctx, nodeapi.HeldResultFor(result, hold)) })
	for until := m.heldUntil.Load(); until != nil; until = m.heldUntil.Load() {
		if time.Now().After(*until) || m.aborted.Load() || !wait.For(ctx, 50*time.Millisecond) {
			return false
		}
	}
	return true
}

// movable are its pods that have a controller, or are terminating.
func (m *machine) movable(ctx context.Context) []corev1.Pod {
	pods, err := m.api.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + m.name})
	m.must(err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return metav1.GetControllerOf(&pod) == nil && pod.DeletionTimestamp == nil })
}

func (m *machine) Finish(_ context.Context, request nodeapi.Request) (bool, error) {
	switch {
	case m.draining.Load():
		return false, nil
	case request.Action == nodeapi.Resume:
		m.drained.Store(false)
		m.failed.Store(false)
		return true, nil
	case m.failed.Swap(false):
		return true, errors.New("a budget did not let its pod go")
	default:
		return request.Action == nodeapi.Drain, nil
	}
}

// newMachines boots them. Their files are in memory, as hundreds of daemons would otherwise wait for one disk.
func newMachines(t *testing.T, api *controlplane.ControlPlane, nodes []metav1.ObjectMeta) (machines []*machine) {
	root, err := os.MkdirTemp("/dev/shm", "fleet")
	check(t, err)
	var work sync.WaitGroup
	t.Cleanup(func() {
		work.Wait()
		_ = os.RemoveAll(root)
	})
	for _, meta := range nodes {
		m := newMachine(t, api, filepath.Join(root, meta.Name), meta, &work)
		m.boot()
		machines = append(machines, m)
	}
	return machines
}
