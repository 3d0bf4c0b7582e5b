package pod

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/report"
	"gracebridge/internal/term"
	"gracebridge/internal/wait"
)

// preStop runs the container's hook until within ends. As in Kubernetes, a hook runs at least once: one whose
// end no process has seen runs again. Only a sleep can go on where it was.
func (s Stopper) preStop(ctx, within context.Context, id string, target Target) {
	c := s.Journal.Container(id)
	hook, err := cri.PreStop(target.Listed)
	hasNone := hook == nil && err == nil
	hasEnded := c.Hook != nil && c.Hook.Outcome != report.Running
	if hasNone || hasEnded || c.Asked == 0 {
		return
	}
	first := s.Journal.Now()
	if c.Hook != nil {
		first = c.Hook.Began
	}
	onlySleeps := err == nil && hook.Sleep != nil
	record := func(result report.Hook) {
		entry := &journal.Hook{Began: first, OnlySleeps: onlySleeps, Hook: result}
		s.Journal.RecordContainer(id, func(c *journal.Container) { c.Hook = entry })
	}
	record(report.Hook{Outcome: report.Running})
	began, result := time.Now(), report.Hook{Outcome: report.Succeeded}
	switch {
	case err != nil:
	case hook.Sleep != nil:
		err = s.sleep(within, c.ID, s.Journal.Time(first), grace.Seconds(hook.Sleep.Seconds))
	case hook.Exec != nil:
		err = s.exec(within, c.ID, hook.Exec.Command)
	case hook.HTTPGet != nil:
		err = s.get(within, target, hook.HTTPGet)
	default:
		err = errors.New("only exec, httpGet and sleep hooks can be run")
	}
	switch deadline, _ := within.Deadline(); {
	case ctx.Err() != nil:
		return
	// The runtime is told the deadline too, and may be the first to notice it.
	case err != nil && (within.Err() != nil || time.Until(deadline) < 100*time.Millisecond):
		result.Outcome = report.TimedOut
	case err != nil:
		result.Outcome, result.Error = report.Failed, fmt.Sprintf("%.512s", err)
	}
	result.Took = term.Seconds(time.Since(began))
	record(result)
}

func (s Stopper) exec(ctx context.Context, id string, command []string) error {
	earlier := s.Processes.Of(id)
	call, cancel := s.Runtime.whileAlive(ctx)
	defer cancel()
	reply, err := s.Runtime.ExecSync(call, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: command})
	if status.Code(err) == codes.Unavailable || err != nil && s.Runtime.Dead() {
		// The hook's process outlives a runtime that dies, so wait for it to exit.
		isHook := func(p Process) bool { return p.FromOutside && !slices.Contains(earlier, p) }
		for ctx.Err() == nil && slices.ContainsFunc(s.Processes.Of(id), isHook) {
			wait.For(ctx, retryInterval)
		}
		return errors.New("the runtime went away, so the hook's result is not known")
	}
	if err == nil && reply.GetExitCode() != 0 {
		err = fmt.Errorf("exit status %d: %.512s", reply.GetExitCode(), bytes.TrimSpace(append(reply.GetStderr(), reply.GetStdout()...)))
	}
	return err
}

func (s Stopper) get(ctx context.Context, target Target, action *corev1.HTTPGetAction) error {
	if action.Host == "" {
		call, cancel := s.Runtime.whileAlive(ctx)
		defer cancel()
		sandbox := &runtimeapi.PodSandboxStatusRequest{PodSandboxId: target.Listed.GetPodSandboxId()}
		reply, err := s.Runtime.PodSandboxStatus(call, sandbox)
		action.Host = reply.GetStatus().GetNetwork().GetIp()
		// containerd gives no address for a pod on the host's network.
		if reply.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() == runtimeapi.NamespaceMode_NODE {
			action.Host = cmp.Or(action.Host, target.HostIP, "localhost")
		}
		if action.Host == "" {
			return errors.Join(errors.New("the hook names no host, and the pod has no IP address"), err)
		}
	}
	return httpGet(ctx, action)
}

func (s Stopper) sleep(ctx context.Context, id string, began time.Time, length time.Duration) error {
	left := func() time.Duration { return length - time.Since(began) }
	for wait.For(ctx, min(left(), pollInterval)) && left() > 0 {
		if hasExited(s.Runtime.Status(ctx, id, min(left(), pollInterval))) {
			return errors.New("the container exited first")
		}
	}
	return ctx.Err()
}

// hookClient is as lenient and as careful as kubelet's: no proxy, no check of
// certificates, and no redirect to another host.
var hookClient = &http.Client{
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Hostname() != earlier[0].URL.Hostname() {
			return http.ErrUseLastResponse
		}
		if len(earlier) >= 10 {
			return errors.New("stopped after 10 redirects")
		}
		return nil
	},
}

// httpGet succeeds whatever the response's status is.
func httpGet(ctx context.Context, action *corev1.HTTPGetAction) error {
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	target.Scheme = strings.ToLower(cmp.Or(string(action.Scheme), "http"))
	target.Host = net.JoinHostPort(action.Host, action.Port.String())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": "kube-lifecycle/gracebridge", "Accept": "*/*"} {
		if _, set := request.Header[name]; !set {
			request.Header.Set(name, value)
		}
	}
	request.Host = request.Header.Get("Host")

	response, err := hookClient.Do(request)
	if errors.Is(err, http.ErrSchemeMismatch) {
		request = request.Clone(ctx)
		request.URL.Scheme = "http"
		request.Header.Del("Authorization")
		response, err = hookClient.Do(request)
	}
	if err != nil {
		// Its text would put the URL, which may hold a token, in the journal.
		return cmp.Or(errors.Unwrap(err), err)
	}
	defer response.Body.Close()
	// A server may send its header at once, and its body when it is done.
	_, _ = io.CopyN(io.Discard, response.Body, 10<<10)
	return nil
}
