package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"gracebridge/cri"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/host"
)

// planEndpoint returns the changes that lead kubelet to the proxy, or away from it.
// It refuses any that could leave kubelet without its runtime.
func (in *Installer) planEndpoint(ctx context.Context, t *transition, machine host.Layout) (changes, error) {
	onProxy := machine.Kubelet != nil && host.IsProxy(machine.Kubelet.Endpoint(), t.config, in.Paths)
	if t.record.Mode != Proxy {
		// A socket that the configuration names stays for as long as the daemon does.
		onNamedSocket := onProxy && t.config.Listen != "" && machine.Kubelet.Endpoint().Is(cri.Endpoint(t.config.Listen))
		stays := onNamedSocket && t.record.Mode != notInstalled
		if !t.record.ledKubeletToProxy() && !stays {
			if err := checkProxyUnused(t, machine, onProxy); err != nil {
				return nil, err
			}
		}
		// Even if no file needs changing, kubelet may still be running from an older one.
		t.record.KubeletStale = t.record.KubeletStale || len(t.record.KubeletFiles) > 0
		wanted, err := in.restore(*t)
		if err != nil {
			return nil, err
		}
		return t.unedited.changesTo(wanted)
	}
	switch {
	case machine.Combined():
		return nil, fmt.Errorf("%s is both kubelet and the runtime, so proxy mode would restart the runtime; use --mode auto",
			machine.RuntimeUnit)
	case machine.Kubelet == nil && len(t.record.KubeletFiles) > 0:
		return nil, nil
	case machine.Kubelet == nil:
		return nil, errors.New("proxy mode needs kubelet running, to see where its endpoint is set")
	case machine.KubeletErr != nil:
		return nil, fmt.Errorf("proxy mode needs kubelet's settings: %w", machine.KubeletErr)
	case !onProxy && !machine.Kubelet.Endpoint().Is(cri.Endpoint(t.config.Machine().ContainerRuntimeEndpoint)):
		const text = "kubelet uses the runtime at %s, but the proxy would forward to %s, where kubelet would start every pod again"
		return nil, fmt.Errorf(text, machine.Kubelet.Endpoint(), t.config.Machine().ContainerRuntimeEndpoint)
	}
	unitFiles, err := in.systemd.Files(ctx, t.record.KubeletUnit)
	if err != nil {
		return nil, err
	}
	wanted, err := in.repoint(t.unedited, machine.Kubelet, unitFiles, t.proxy)
	if err != nil {
		return nil, err
	}
	if !onProxy {
		t.record.KubeletEndpoint = machine.Kubelet.ContainerRuntimeEndpoint
	}
	edits, err := t.unedited.changesTo(wanted)
	if err == nil && edits.touchUnits() && !bridge.MayReloadLive(t.config, in.Paths) {
		err = errors.New("kubelet's endpoint is in its unit, which needs a reload that liveReload forbids; use --mode auto")
	}
	return edits, err
}

// checkProxyUnused is for a kubelet whose endpoint is not ours to change.
func checkProxyUnused(t *transition, machine host.Layout, onProxy bool) error {
	unknown := machine.KubeletErr
	if machine.Kubelet == nil {
		unknown = errors.New("it is not running")
	}
	switch {
	case onProxy:
		return fmt.Errorf("kubelet uses our proxy, but install did not point it there. "+
			"Keep the proxy with 'install --mode proxy', or first point kubelet at %s and restart it",
			cmp.Or(machine.Endpoint, "the runtime"))
	case unknown != nil && machine.ProxySocket:
		return fmt.Errorf("cannot tell whether kubelet uses our proxy: %w; if it does not, stop %s first", unknown, host.SocketUnit)
	case unknown != nil && t.config.Listen != "" && t.record.Mode == notInstalled:
		return fmt.Errorf("cannot tell whether kubelet uses our proxy: %w; "+
			"if it does not, take listen out of the configuration first", unknown)
	}
	return nil
}
