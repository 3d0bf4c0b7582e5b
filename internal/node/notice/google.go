package notice

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"

	"gracebridge/internal/config"
)

type google struct{ client *metadata.Client }

// googlePreemption adds the 30 s that follow the power button to the notice that may come before it.
func googlePreemption(c config.Notices) time.Duration { return c.GooglePreemption + 30*time.Second }

func openGoogle(c config.Config) service {
	g := google{metadata.NewWithOptions(&metadata.Options{Client: newClient(c), Logger: slog.New(slog.DiscardHandler)})}
	return service{
		preemptible: func(ctx context.Context) (bool, error) { return g.flag(ctx, "scheduling/preemptible") },
		feeds: []feed{
			{"preempted", time.Second, func(ctx context.Context) ([]Notice, error) {
				if preempted, err := g.flag(ctx, "preempted"); !preempted {
					return nil, err
				}
				within := googlePreemption(c.Notices)
				return []Notice{{ID: "preempted", Reason: "Google Cloud preemption", Within: within, AtOnce: true}}, nil
			}},
			{"shutdown-details", 5 * time.Second, g.shutdownDetails},
			{"maintenance-event", 10 * time.Second, g.maintenanceEvent},
			{"upcoming-maintenance", time.Minute, g.upcomingMaintenance},
		},
	}
}

func (g google) get(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := g.client.GetWithContext(ctx, "instance/"+path)
	return strings.TrimSpace(reply), err
}

func notDefined(err error) bool {
	_, missing := errors.AsType[metadata.NotDefinedError](err)
	return missing
}

func (g google) flag(ctx context.Context, path string) (bool, error) {
	reply, err := g.get(ctx, path)
	if err == nil && reply != "TRUE" && reply != "FALSE" {
		err = unexpected(reply)
	}
	return reply == "TRUE", err
}

func (g google) maintenanceEvent(ctx context.Context) ([]Notice, error) {
	switch reply, err := g.get(ctx, "maintenance-event"); {
	case err != nil:
		return nil, err
	case reply == "TERMINATE_ON_HOST_MAINTENANCE":
		// It is a live migration that has only 60 s of notice.
		return []Notice{{ID: "maintenance", Reason: "Google Cloud host maintenance", Within: time.Hour}}, nil
	case reply == "NONE" || strings.HasPrefix(reply, "MIGRATE_"):
		return nil, nil
	default:
		return nil, unexpected(reply)
	}
}

func (g google) shutdownDetails(ctx context.Context) ([]Notice, error) {
	reply, err := g.get(ctx, "shutdown-details/?recursive=true")
	if notDefined(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var details struct {
		StopState, RequestTimestamp string
		// MaxDuration is in seconds, with or without quotes.
		MaxDuration json.RawMessage
	}
	if json.Unmarshal([]byte(reply), &details) != nil {
		return nil, unexpected(reply)
	}
	n := Notice{ID: "graceful-shutdown", Reason: "Google Cloud graceful shutdown", AtOnce: true, Started: details.StopState == "STOPPING"}
	if n.Started {
		return []Notice{n}, nil
	} else if details.StopState != "PENDING_STOP" {
		return nil, nil
	}
	requested, timeErr := time.Parse(time.RFC3339, details.RequestTimestamp)
	allowed, durationErr := time.ParseDuration(strings.Trim(string(details.MaxDuration), `"s`) + "s")
	if timeErr != nil || durationErr != nil {
		return nil, unexpected(reply)
	}
	n.Deadline = requested.Add(allowed)
	return []Notice{n}, nil
}

func (g google) upcomingMaintenance(ctx context.Context) ([]Notice, error) {
	reply, err := g.get(ctx, "upcoming-maintenance?alt=json")
	// A machine that has never had such a notice may answer with a 503.
	if failed, refused := errors.AsType[*metadata.Error](err); refused && failed.Code == http.StatusServiceUnavailable {
		return nil, errNoNews
	}
	if notDefined(err) || strings.Trim(reply, `"`) == "NONE" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// Google's manuals show both spellings.
	var upcoming struct {
		Camel    time.Time `json:"windowStartTime"`
		Snake    time.Time `json:"window_start_time"`
		CamelEnd time.Time `json:"windowEndTime"`
		SnakeEnd time.Time `json:"window_end_time"`
	}
	if json.Unmarshal([]byte(reply), &upcoming) != nil {
		return nil, unexpected(reply)
	}
	start := cmp.Or(upcoming.Camel, upcoming.Snake)
	if start.IsZero() {
		return nil, nil
	}
	// The notice does not say whether the machine will be migrated.
	if policy, err := g.get(ctx, "scheduling/on-host-maintenance"); err != nil || policy == "MIGRATE" {
		return nil, err
	} else if policy != "TERMINATE" {
		return nil, unexpected(policy)
	}
	end := cmp.Or(upcoming.CamelEnd, upcoming.SnakeEnd)
	return []Notice{{ID: "upcoming-maintenance", Reason: "Google Cloud scheduled maintenance", Deadline: start, Until: end}}, nil
}
