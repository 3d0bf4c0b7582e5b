package cluster

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"gracebridge/internal/wait"
)

const (
	// silenceLimit is how long a request may wait for its reply to begin. It leaves time to log in through a browser.
	silenceLimit = 2 * time.Minute
	// leastSkew is what the header Date, in whole seconds and on its way for a moment, can show of a clock.
	leastSkew = 3 * time.Second
)

// transport ends each request in time, and learns the API server's clock from the replies.
type transport struct {
	next http.RoundTripper
	skew atomic.Int64
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	limited, cancel := context.WithTimeout(request.Context(), silenceLimit)
	defer cancel()
	replies := make(chan *http.Response, 1)
	// A credential plugin that asks for a new login heeds no context.
	err := wait.Call(limited, func() error {
		reply, err := t.next.RoundTrip(request) //nolint:bodyclose // The caller does, or the end of the request's context.
		replies <- reply
		return err
	})
	if err != nil && limited.Err() != nil {
		return nil, fmt.Errorf("the API server, or the login to it, has not answered: %w", err)
	} else if err != nil {
		return nil, err
	}
	reply := <-replies
	if date, err := http.ParseTime(reply.Header.Get("Date")); err == nil {
		t.skew.Store(int64(time.Since(date)))
	}
	return reply, nil
}

// Skew returns how far this machine's clock is ahead of the API server's, or zero if that is too little to tell.
func (c Client) Skew() time.Duration {
	if skew := time.Duration(c.transport.skew.Load()); skew.Abs() > leastSkew {
		return skew
	}
	return 0
}

// Now returns the time by the API server's clock, which is likelier than this machine's to agree with the nodes'.
func (c Client) Now() time.Time { return time.Now().Add(-c.Skew()) }
