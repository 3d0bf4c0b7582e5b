package worker

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"
	"time"

	"gracebridge/internal/config"
	"gracebridge/internal/node/drain/journal"
	"gracebridge/internal/node/kube"
	"gracebridge/internal/nodeapi"
)

// notifyTimeout is the longest that notify.url can hold up a shutdown.
const notifyTimeout = 5 * time.Second

// notification is what is posted. Chat services show the field "text".
type notification struct {
	Node string `json:"node"`
	Text string `json:"text"`
	nodeapi.Result
}

// notify posts the result of a drain that has ended, if the configuration asks for that.
func (w Worker) notify(ctx context.Context, j *journal.Journal) {
	if w.Config.Notify.URL == "" {
		return
	}
	name, result := kube.NodeName(w.Config, w.Paths), nodeapi.ResultFor(j.State().Report())
	// This type cannot fail to encode.
	body, _ := json.Marshal(notification{Node: name, Text: fmt.Sprintf("Drain of node %s: %s", name, result.Summary), Result: result})
	if err := post(ctx, w.Config.Notify.URL, body, j.Progress().Shorten(notifyTimeout)); err != nil {
		j.Note("The result was not posted to notify.url: " + err.Error())
	}
}

// post returns an error in words of its own, because Go's errors quote the URL or its host.
func post(ctx context.Context, url config.SecretURL, body []byte, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(url), bytes.NewReader(body))
	if err != nil {
		return errors.New("the URL is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	// After most redirects the client would send a GET, and the result would be lost unnoticed.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	reply, err := client.Do(request)
	if err != nil {
		return withoutURL(err, timeout)
	}
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		return fmt.Errorf("the server answered with the status %d", reply.StatusCode)
	}
	return nil
}

func withoutURL(err error, timeout time.Duration) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the server did not answer within %s", timeout)
	case errors.As(err, new(*net.DNSError)):
		return errors.New("the server's name could not be resolved")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return errors.New("the server's certificate is not trusted")
	default:
		return errors.New("the connection failed")
	}
}
