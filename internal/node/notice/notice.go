// Package notice listens for a cloud's warnings that it will stop the machine, and
// has the node drained in time for each.
package notice

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"gracebridge/internal/config"
)

// Notice is one warning.
type Notice struct {
	// ID stays the same for as long as the cloud lists the notice.
	ID     string
	Reason string
	// Deadline is when the power may be cut. If the cloud gives no time, it is
	// Within after the notice first appears. If both are zero, there is none.
	Deadline time.Time
	Within   time.Duration
	// Until is the end of the event's window, if the cloud gives one.
	Until time.Time
	// Final is set if the machine will not come back.
	Final bool
	// AtOnce is set if nothing is gained by waiting.
	AtOnce bool
	// Advice only says that the machine is at risk, from Deadline on if that is set. Pods are asked to leave, and the others keep running.
	Advice bool
	// Started is set once it is too late for a drain. The machine may even be back from the event.
	Started bool
	// Approve is set if the cloud is to be told when the drain has ended.
	Approve bool
}

// feed is one path of a metadata service. Each is polled by itself, so that a slow one delays no other.
type feed struct {
	name     string
	interval time.Duration
	// read returns no notice with an error.
	read func(context.Context) ([]Notice, error)
}

// service is a cloud's metadata service.
type service struct {
	// feeds begins with the one that announces a preemption.
	feeds       []feed
	preemptible func(context.Context) (bool, error)
	// approve is nil unless the cloud has notices with Approve.
	approve func(ctx context.Context, id string) error
}

// clouds has what is particular to each.
var clouds = map[config.Cloud]struct {
	open func(config.Config) service
	// preemption is the time from the warning of a preemption to the power cut.
	preemption func(config.Notices) time.Duration
}{
	config.AWS:    {openAWS, func(config.Notices) time.Duration { return 2 * time.Minute }},
	config.Google: {openGoogle, googlePreemption},
	config.Azure:  {openAzure, func(config.Notices) time.Duration { return 30 * time.Second }},
}

// errNoNews is a reply that is neither a fault nor proof that a notice has gone.
var errNoNews = errors.New("the service has nothing to say")

// maxNotices is far more than any cloud lists for one machine.
const maxNotices = 64

var isWord = regexp.MustCompile(`^[\w:.-]{1,128}$`).MatchString

// unexpected is the error for a reply that is not in the cloud's format.
func unexpected(reply string) error { return fmt.Errorf("cannot understand the reply %.64q", reply) }

// ask makes one request of a feed. It refuses a list that no cloud would send.
func (f feed) ask(ctx context.Context) ([]Notice, error) {
	notices, err := f.read(ctx)
	if len(notices) > maxNotices {
		return nil, fmt.Errorf("the reply has %d notices, and the limit is %d", len(notices), maxNotices)
	}
	for _, n := range notices {
		if !isWord(n.ID) {
			return nil, unexpected(n.ID)
		}
	}
	return notices, err
}
