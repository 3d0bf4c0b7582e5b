package notice

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"time"

	"gracebridge/internal/config"
)

const (
	// defaultEndpoint is the same in all three clouds.
	defaultEndpoint config.Origin = "http://169.254.169.254"
	requestTimeout                = 5 * time.Second
	maxReplySize                  = 256 << 10
)

var errRedirect = errors.New("the reply is a redirect, and those are not followed")

// endpointOf returns the origin of the metadata service.
func endpointOf(c config.Config) string { return string(cmp.Or(c.Notices.Endpoint, defaultEndpoint)) }

// newClient returns a client that talks to the endpoint and to nothing else.
func newClient(c config.Config) *http.Client {
	// The configuration has been checked.
	endpoint, _ := url.Parse(endpointOf(c))
	// With no Proxy function, it ignores HTTP_PROXY.
	transport := &http.Transport{MaxResponseHeaderBytes: 16 << 10, MaxIdleConnsPerHost: 4, DisableCompression: true}
	return &http.Client{
		Transport:     pinned{endpoint, transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return errRedirect },
	}
}

// pinned sends every request to one endpoint, and limits the size of each reply.
// Google's client can be given another host only through the environment.
type pinned struct {
	endpoint *url.URL
	next     http.RoundTripper
}

func (p pinned) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.URL.Scheme, request.URL.Host, request.Host = p.endpoint.Scheme, p.endpoint.Host, ""
	reply, err := p.next.RoundTrip(request)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxReplySize)
	}
	return reply, err
}
