package pod

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// hookClient is as lenient and as careful as kubelet's: no proxy, no check of
// certificates, and no redirect to another host.
var hookClient = &http.Client{
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Hostname() != earlier[0].URL.Hostname() {
			return http.ErrUseLastResponse
		}
		if len(earlier) >= 10 {
			return errors.New("stopped after 10 redirects")
		}
		return nil
	},
}

// httpGet succeeds whatever the response's status is.
func httpGet(ctx context.Context, action *corev1.HTTPGetAction) error {
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	target.Scheme = strings.ToLower(cmp.Or(string(action.Scheme), "http"))
	target.Host = net.JoinHostPort(action.Host, action.Port.String())
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": "kube-lifecycle/gracebridge", "Accept": "*/*"} {
		if _, set := request.Header[name]; !set {
			request.Header.Set(name, value)
		}
	}
	request.Host = request.Header.Get("Host")

	response, err := hookClient.Do(request)
	if errors.Is(err, http.ErrSchemeMismatch) {
		request = request.Clone(ctx)
		request.URL.Scheme = "http"
		request.Header.Del("Authorization")
		response, err = hookClient.Do(request)
	}
	if err != nil {
		// Its text would put the URL, which may hold a token, in the journal.
		return cmp.Or(errors.Unwrap(err), err)
	}
	defer response.Body.Close()
	// A server may send its header at once, and its body when it is done.
	_, _ = io.CopyN(io.Discard, response.Body, 10<<10)
	return nil
}
