package install

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"gracebridge/cri"
	"gracebridge/grace"
	"gracebridge/internal/config"
	"gracebridge/internal/node/bridge"
	"gracebridge/internal/node/bridge/survey"
	"gracebridge/internal/node/host"
)

// transition takes a node from one state to another.
type transition struct {
	// record and config are the state that it leads to.
	record record
	config config.Config
	proxy  cri.Endpoint

	own, kubelet changes
	// unedited is kubelet's files with their shutdown settings in place. endpoint is the
	// part of the changes to kubelet that concerns the proxy, made to that view.
	unedited view
	endpoint changes
	// kubeletLast is set if kubelet changes after our units have, and not before.
	kubeletLast   bool
	restartDaemon bool
	// byHand are our units that ran before anything was installed.
	byHand []grace.Unit
}

// run carries the transition out, and back again if an install fails.
func (in *Installer) run(ctx context.Context, t transition, previous record) error {
	if err := in.checkUnmanaged(t); err != nil {
		return err
	}
	if in.DryRun {
		in.show(t)
		return nil
	}

	if previous.Mode == notInstalled {
		// The socket before the daemon: systemd will not open that of a running service.
		for _, unit := range []grace.Unit{grace.DrainUnit, host.SocketUnit, host.DaemonUnit} {
			status, err := in.systemd.Status(ctx, unit)
			if err != nil {
				return err
			}
			if status.Active() {
				t.byHand = append(t.byHand, unit)
			}
		}
	}
	if t.record.Mode == Proxy {
		if err := in.backUp(t.endpoint, &t.record); err != nil {
			return err
		}
	}
	t.record.KubeletStale = t.record.KubeletStale || len(t.kubelet) > 0
	newChoice := t.record.ReplaceKubeletShutdown != previous.ReplaceKubeletShutdown
	changing := t.restartDaemon || len(t.own) > 0 || t.record.KubeletStale || newChoice
	if changing {
		// First, so that a run that is cut off here can be run again, or undone.
		intent := t.record
		intent.Unfinished, intent.Files = true, slices.Compact(slices.Sorted(slices.Values(slices.Concat(previous.Files, t.record.Files))))
		if err := in.saveRecord(intent); err != nil {
			return err
		}
	}

	kubeletTouched, err := in.carryOut(ctx, t)
	if err != nil {
		if t.record.Mode == notInstalled || !changing {
			return err
		}
		// Also after an interrupt: half-way is the worst place to stop.
		return errors.Join(err, in.retreat(context.WithoutCancel(ctx), t, previous, kubeletTouched))
	}

	t.record.Unfinished, t.record.KubeletStale = false, false
	if t.record.Mode != Proxy {
		t.record.KubeletFiles, t.record.KubeletEndpoint = nil, ""
	}
	if !t.record.ReplaceKubeletShutdown {
		t.record.KubeletShutdown = nil
	}
	if !changing && !previous.Unfinished {
		in.say("Nothing to change.")
		return nil
	}
	return in.saveRecord(t.record)
}

// checkUnmanaged refuses a change to a file that OpenShift manages.
func (in *Installer) checkUnmanaged(t transition) error {
	managed, err := host.ManagedFiles(in.Paths)
	if err != nil {
		return fmt.Errorf("cannot tell which files OpenShift's machine config manages: %w", err)
	}
	for _, c := range slices.Concat(t.own, t.kubelet) {
		if slices.Contains(managed, c.path) {
			return fmt.Errorf("not changing %s: OpenShift's machine config manages it, and would mark the node as degraded. "+
				"Make the change in a MachineConfig, or use --mode auto without --replace-kubelet-shutdown", c.path)
		}
	}
	return nil
}

// show prints what a transition would do.
func (in *Installer) show(t transition) {
	fmt.Fprint(in.Out, t.own.diff(), t.kubelet.diff())
	if len(t.kubelet) > 0 || t.record.KubeletStale {
		in.say("%s would be restarted.", t.record.KubeletUnit)
	}
	in.say("%d files would change.", len(t.own)+len(t.kubelet))
}

// write changes our own files.
func (in *Installer) write(own changes) error {
	if err := own.apply(); err != nil {
		return err
	}
	for _, c := range own {
		in.say("%s %s", map[bool]string{true: "Removed", false: "Wrote"}[c.after == nil], c.path)
	}
	return nil
}

// retreat takes the node back to where it was. Where that is no good place, or
// cannot be reached, it at least lets kubelet do without the proxy.
func (in *Installer) retreat(ctx context.Context, t transition, previous record, kubeletTouched bool) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	// The first connection ends at an interrupt, and when systemd executes itself again.
	// Left open, it would spend our CPU on the signals of a daemon that keeps failing.
	in.systemd.Close()
	for range 10 {
		if manager, err := in.Connect(ctx); err == nil {
			in.systemd = manager
			break
		}
		time.Sleep(time.Second)
	}

	var rollBackErr error
	if !previous.Unfinished {
		in.say("That failed; rolling back.")
		back := transition{
			record: previous, config: in.Config, proxy: t.proxy, own: t.own.inverse(),
			restartDaemon: true, kubeletLast: previous.Mode == Proxy,
		}
		back.record.KubeletUnit = t.record.KubeletUnit
		back.config.LiveReload = new(bridge.MayReloadLive(in.Config, in.Paths) && bridge.MayReloadLive(t.config, in.Paths))
		if kubeletTouched {
			back.kubelet, back.record.KubeletStale = t.kubelet.inverse(), true
		}
		_, rollBackErr = in.carryOut(ctx, back)
		for _, unit := range t.byHand {
			rollBackErr = errors.Join(rollBackErr, in.systemd.Start(ctx, unit))
		}
		if rollBackErr == nil {
			in.say("The node is as it was.")
			return in.saveRecord(previous)
		}
		rollBackErr = fmt.Errorf("rolling back failed too; run install or uninstall again: %w", rollBackErr)
	}

	// Only the endpoint goes back, so work from the files as they are on the disk.
	t.unedited = nil
	wanted, err := in.restore(t)
	if err == nil {
		t.kubelet, err = changesTo(wanted)
	}
	if err == nil && len(t.kubelet) > 0 {
		in.say("Pointing kubelet back at the runtime.")
		t.record.Mode = Auto
		err = in.reconfigureKubelet(ctx, t)
	}
	return errors.Join(rollBackErr, err)
}

// carryOut is in such an order that kubelet never points at a socket without a proxy.
func (in *Installer) carryOut(ctx context.Context, t transition) (kubeletTouched bool, err error) {
	mode := t.record.Mode
	kubeletTouched = t.record.KubeletStale && !t.kubeletLast
	if kubeletTouched {
		if err := in.reconfigureKubelet(ctx, t); err != nil {
			return true, err
		}
	}
	if mode != Proxy {
		stop := []grace.Unit{host.SocketUnit}
		if mode == notInstalled {
			stop = append(stop, host.DaemonUnit, host.DrainArmUnit, grace.DrainUnit)
		}
		if err := in.stop(ctx, stop...); err != nil {
			return kubeletTouched, err
		}
	}

	// systemd would keep running a unit whose file has gone.
	if slices.ContainsFunc(t.own, func(c change) bool { return c.after == nil && filepath.Base(c.path) == string(host.DrainFirstUnit) }) {
		if err := in.stop(ctx, host.DrainFirstUnit); err != nil {
			return kubeletTouched, err
		}
	}

	if err := in.write(t.own); err != nil {
		return kubeletTouched, err
	}
	if err := in.updateSystemd(ctx, t); err != nil || mode == notInstalled {
		return kubeletTouched, err
	}
	if err := in.start(ctx, t); err != nil || !t.kubeletLast || !t.record.KubeletStale {
		return kubeletTouched, err
	}
	return true, in.reconfigureKubelet(ctx, t)
}

// updateSystemd makes one reload serve for our units and the running scopes.
func (in *Installer) updateSystemd(ctx context.Context, t transition) error {
	dropIns, manager := bridge.DropIns{Dir: in.Paths.RuntimeUnits()}, in.systemd
	if t.record.Mode == notInstalled {
		if err := dropIns.RemoveAll(); err != nil {
			return err
		}
	} else if client, err := cri.Dial(cri.Endpoint(t.config.Machine().ContainerRuntimeEndpoint)); err == nil {
		defer client.Close()
		// What fails here is left to the daemon, and to the check at the end.
		if machine, err := survey.Take(ctx, client, t.config.Policy()); err == nil {
			_, _ = dropIns.Repair(ctx, manager, machine.Targets())
		}
	}
	if !t.own.touchUnits() && !t.record.Unfinished {
		return nil
	}
	if !bridge.MayReloadLive(t.config, in.Paths) {
		in.say("Not reloading systemd, as liveReload is off: running containers keep their settings until the next reload.")
		return nil
	}
	_, err := bridge.Reloader{Dir: in.Paths.RunDir()}.Reload(ctx, manager, time.Now())
	return err
}

func (in *Installer) stop(ctx context.Context, units ...grace.Unit) error {
	for _, unit := range units {
		status, err := in.systemd.Status(ctx, unit)
		if err == nil && status.State != "inactive" && status.State != "failed" {
			err = in.systemd.Stop(ctx, unit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (in *Installer) start(ctx context.Context, t transition) error {
	// The drain first: while it is not active, the daemon would reload for each scope.
	if err := in.systemd.Start(ctx, grace.DrainUnit); err != nil {
		return err
	}
	// A drain unit that was running already has not started it. A rollback may have removed it.
	if slices.Contains(t.record.Files, in.Paths.Host(filepath.Join(unitDir, string(host.DrainFirstUnit)))) {
		if err := in.systemd.StartNow(ctx, host.DrainFirstUnit); err != nil {
			return err
		}
	}
	if t.record.Mode == Proxy {
		socket, err := in.systemd.Status(ctx, host.SocketUnit)
		if err == nil && !socket.Active() {
			// systemd will not open the socket of a service that is running.
			err = errors.Join(in.stop(ctx, host.DaemonUnit), in.systemd.Start(ctx, host.SocketUnit))
		}
		if err != nil {
			return err
		}
	}
	start := in.systemd.Start
	if t.restartDaemon {
		start = in.systemd.Restart
	}
	if err := start(ctx, host.DaemonUnit); err != nil || t.record.Mode != Proxy {
		return err
	}
	return host.PingAt(ctx, t.proxy)
}
