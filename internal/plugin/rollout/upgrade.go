package rollout

import (
	"context"
	"fmt"

	"gracebridge/internal/nodeapi"
	"gracebridge/internal/wait"
)

func howToResume(node string) string {
	return fmt.Sprintf("when it is fit, run 'kubectl gracebridge resume %s'", node)
}

// upgrade runs the command of BeforeReboot, once the node is drained.
func (t *turn) upgrade(ctx context.Context) error {
	if !t.request.HoldsAt(nodeapi.BeforeReboot) {
		return nil
	}
	if !t.ledger.command(BeforeReboot).passed() {
		if err := inOrder(ctx, t.awaitUpgrading, t.pinFor(BeforeReboot), t.runUpgrade); err != nil {
			return err
		}
	}
	return t.letGo(nodeapi.BeforeReboot)(ctx)
}

func (t *turn) awaitUpgrading(ctx context.Context) error {
	drained := func(s Step) bool { return s == Upgrading || s == Checking || s == Returning || s.Last() }
	err := t.await(ctx, "been drained", t.drainLimit(), t.until(drained))
	if err == nil && t.progress.Step != Upgrading {
		return fmt.Errorf("it has rebooted before %s had succeeded", BeforeReboot.flag())
	}
	return err
}

// runUpgrade lets the command end even if the rollout is interrupted, so that no upgrade is left half done.
func (t *turn) runUpgrade(ctx context.Context) error {
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		t.display.Output(t.name, "Waiting for "+BeforeReboot.flag()+" to end. A second Ctrl-C does not wait.")
	})()
	if result := t.try(lasting, BeforeReboot, Upgrading); !result.passed() {
		return fmt.Errorf("%s %s, so it stays drained. Run the rollout again, or %s",
			BeforeReboot.flag(), result.ending(), howToResume(t.name))
	}
	// A run that takes over must not find the node rebooted, and no word of its upgrade.
	return t.await(ctx, "been recorded as upgraded", t.timeout, func(*member) (Progress, bool) {
		return t.retrying(ctx, Upgrading, t.ledger.save(ctx))
	})
}

// runChecks tries the command of AfterReboot until it passes. It does so too if someone has put the node back in service.
func (t *turn) runChecks(ctx context.Context) error {
	if t.Commands[AfterReboot] == "" && !t.request.HoldsAt(nodeapi.AfterBoot) {
		return nil
	}
	if !t.ledger.command(AfterReboot).passed() {
		if err := inOrder(ctx, t.pinFor(AfterReboot), t.retryChecks); err != nil {
			return err
		}
	}
	return t.letGo(nodeapi.AfterBoot)(ctx)
}

func (t *turn) retryChecks(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	for {
		result := t.try(limited, AfterReboot, Checking)
		if result.passed() {
			return nil
		}
		if !wait.For(limited, retryInterval) {
			return fmt.Errorf("%s %s, so it stays cordoned. Run the rollout again, or %s",
				AfterReboot.flag(), result.ending(), howToResume(t.name))
		}
	}
}

func (t *turn) try(ctx context.Context, hook Hook, step Step) CommandResult {
	earlier := t.ledger.command(hook)
	t.set(Progress{Step: step, Detail: earlier.awaited()}, false)
	result := command{t.Commands[hook], t.name, t.display}.try(ctx, earlier)
	t.ledger.noteCommand(result)
	return result
}

// pinFor returns a step that ends when the daemon has said that its hold will not expire.
func (t *turn) pinFor(hook Hook) func(context.Context) error {
	return func(ctx context.Context) error {
		if t.Commands[hook] == "" {
			return fmt.Errorf("it is waiting for %s. Give that again, or %s", hook.flag(), howToResume(t.name))
		}
		pin := t.amender(func(request *nodeapi.Request) { request.Pinned = true })
		return t.await(ctx, "been held", t.timeout, func(node *member) (Progress, bool) {
			p := t.judge(node)
			switch pinned := (nodeapi.Held{Point: hookPoints[hook], Pinned: true}); {
			// A check can do no harm to a node that is in service, and an upgrade can.
			case node.availability.Held == pinned || hook == AfterReboot && p.Step != Checking:
				return p, true
			case !node.request.Pinned && t.isHeld(node):
				p.Detail = pin(ctx, node)
			}
			return p, false
		})
	}
}
