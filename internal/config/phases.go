package config

import (
	"errors"
	"fmt"
	"time"
)

// Phase is a group of pods that stop side by side.
type Phase struct {
	Name string `yaml:"name"`
	// Reserve is the part of the budget that earlier phases must leave. Zero is unset.
	Reserve time.Duration `yaml:"reserve,omitempty"`
	// Match claims a pod if any of its rules does. A phase without rules takes
	// the pods that no other claims.
	Match []Rule `yaml:"match,omitempty"`
}

// Rule matches a pod if all that it sets does.
type Rule struct {
	Namespace   string `yaml:"namespace,omitempty"`
	Selector    string `yaml:"selector,omitempty"`
	MinPriority *int32 `yaml:"minPriority,omitempty"`
	DaemonSet   *bool  `yaml:"daemonSet,omitempty"`
	Static      *bool  `yaml:"static,omitempty"`
	Role        Role   `yaml:"role,omitempty"`
}

// Role is what a pod provides that other pods on its node need while they stop.
type Role string

// The roles. Most pods have none.
const (
	NFS       Role = "nfs"
	Storage   Role = "storage"
	Network   Role = "network"
	APIServer Role = "apiserver"
	Etcd      Role = "etcd"
)

// Set accepts the known roles.
func (r *Role) Set(text string) error {
	return oneOf(r, text, string(NFS), string(Storage), string(Network), string(APIServer), string(Etcd))
}

// SystemCritical is the priority of the system-cluster-critical class.
const SystemCritical int32 = 2_000_000_000

// LateSelector matches the pods that ask to stop after the other workloads.
const LateSelector = "gracebridge.io/phase=late"

// defaultPhases puts each kind of pod after those that need it. A critical pod may
// have a volume, an NFS server may keep its files on one, a storage pod may have a pod
// address, and a network's agent may need the API server.
func defaultPhases(latePhase bool) []Phase {
	phases := []Phase{{Name: "workloads"}}
	if latePhase {
		phases = append(phases, Phase{Name: "late", Match: []Rule{{Selector: LateSelector}}})
	}
	return append(phases,
		Phase{Name: "daemons", Match: []Rule{{DaemonSet: new(true)}}},
		Phase{Name: "critical", Match: []Rule{{MinPriority: new(SystemCritical)}, {Static: new(true)}}},
		Phase{Name: "nfs", Match: []Rule{{Role: NFS}}},
		Phase{Name: "storage", Match: []Rule{{Role: Storage}}},
		Phase{Name: "network", Match: []Rule{{Role: Network}}},
		Phase{Name: "apiserver", Match: []Rule{{Static: new(true), Role: APIServer}}},
		Phase{Name: "etcd", Match: []Rule{{Static: new(true), Role: Etcd}}},
	)
}

func (c *Config) completePhases() error {
	if len(c.Phases) == 0 {
		c.Phases = defaultPhases(c.LatePhase)
	}
	names := map[string]bool{}
	var fallback string
	var reserved time.Duration
	for i := range c.Phases {
		phase, key := &c.Phases[i], fmt.Sprintf("phases[%d]", i)
		if phase.Name == "" || names[phase.Name] {
			return fmt.Errorf("%s.name: expected a name that no other phase has, got %q", key, phase.Name)
		}
		names[phase.Name] = true
		if len(phase.Match) == 0 {
			if fallback != "" {
				return fmt.Errorf("%s.match: expected rules, as %q already takes the pods that no phase claims", key, fallback)
			}
			fallback = phase.Name
		}
		for j, rule := range phase.Match {
			if rule == (Rule{}) {
				return fmt.Errorf("%s.match[%d]: expected namespace, selector, minPriority, daemonSet, static or role", key, j)
			}
		}

		key += ".reserve"
		if phase.Name == "critical" && c.ShutdownGracePeriodCriticalPods > 0 {
			if phase.Reserve > 0 {
				return fmt.Errorf("%s: expected either this or shutdownGracePeriodCriticalPods, got both", key)
			}
			phase.Reserve, key = c.ShutdownGracePeriodCriticalPods, "shutdownGracePeriodCriticalPods"
		}
		// Nothing runs before the first phase, so its reserve takes nothing.
		if i > 0 {
			if phase.Reserve > c.ShutdownGracePeriod-reserved {
				return fmt.Errorf("%s: expected the reserves to fit in shutdownGracePeriod (%s), got %s",
					key, c.ShutdownGracePeriod, phase.Reserve)
			}
			reserved += phase.Reserve
		}
	}
	if c.ShutdownGracePeriodCriticalPods > 0 && !names["critical"] {
		return errors.New(`shutdownGracePeriodCriticalPods: expected a phase named "critical"`)
	}
	return nil
}
