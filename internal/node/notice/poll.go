package notice

import (
	"cmp"
	"context"
	"sync"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/wait"
)

// machineFeed names the question whether the machine can be preempted, which is asked until it has an answer.
const machineFeed = "the machine's kind"

// reading is the result of one request.
type reading struct {
	feed    string
	notices []Notice
	// since is when the feed last gave a good reply before this one.
	since    time.Time
	onDemand bool
	err      error
}

// take counts a first request as one interval after a good reply.
func (f feed) take(ctx context.Context, lastGood time.Time) reading {
	r := reading{feed: f.name, since: cmp.Or(lastGood, time.Now().Add(-f.interval))}
	r.notices, r.err = f.ask(ctx)
	return r
}

// poll sends readings until ctx is done.
func (s service) poll(ctx context.Context, readings chan<- reading) {
	send := func(r reading) {
		select {
		case readings <- r:
		case <-ctx.Done():
		}
	}
	var pollers sync.WaitGroup
	defer pollers.Wait()
	for _, f := range s.feeds {
		pollers.Go(func() {
			for lastGood := (time.Time{}); ctx.Err() == nil; {
				asked := time.Now()
				r := f.take(ctx, lastGood)
				send(r)
				if r.err == nil {
					lastGood = asked
				}
				wait.For(ctx, time.Until(asked.Add(f.interval)))
			}
		})
	}
	for ; ctx.Err() == nil; wait.For(ctx, requestTimeout) {
		preemptible, err := s.preemptible(ctx)
		send(reading{feed: machineFeed, onDemand: !preemptible, err: err})
		if err == nil {
			return
		}
	}
}

// Imminent asks the cloud once, for at most a second, and returns the notice that leaves the least
// time, or the zero value. It is for a power-off, which Google begins at the very moment of its notice.
func Imminent(ctx context.Context, c config.Config, paths config.Paths) Notice {
	cloud := Chosen(c, paths)
	if cloud == config.NoCloud {
		return Notice{}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	status := LoadStatus(cloud, paths)
	if r := clouds[cloud].open(c).feeds[0].take(ctx, time.Time{}); r.err == nil {
		status.take(r.feed, r.notices, r.since, time.Now())
	}
	status.schedule(c, c.ShutdownGracePeriod, time.Now())
	return status.deadline(time.Now())
}
