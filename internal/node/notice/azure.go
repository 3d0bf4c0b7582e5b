package notice

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"gracebridge/internal/config"
)

const (
	azureEvents = "scheduledevents?api-version=2020-07-01"
	// azureFirstReply allows for the first request, which turns the service on.
	azureFirstReply = 150 * time.Second
	// azureUsualNotice is how far ahead Azure announces a restart that a user has asked for.
	azureUsualNotice = 15 * time.Minute
)

// azure has no Go client from its makers.
type azure struct {
	client   *http.Client
	endpoint string
}

func openAzure(c config.Config) service {
	a := azure{newClient(c), endpointOf(c)}
	var name string
	timeout := azureFirstReply
	read := func(ctx context.Context) (_ []Notice, err error) {
		if name == "" {
			if name, err = a.about(ctx, "name"); err != nil {
				return nil, err
			}
		}
		reply, err := a.do(ctx, timeout, http.MethodGet, azureEvents, nil)
		if err != nil {
			return nil, err
		}
		timeout = requestTimeout
		return parseAzureEvents(reply, name, c.Notices.ApproveAzure, time.Now())
	}
	return service{feeds: []feed{{"scheduledevents", time.Second, read}}, preemptible: a.isSpot, approve: a.approve}
}

func (a azure) do(ctx context.Context, timeout time.Duration, method, path string, body []byte) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, a.endpoint+"/metadata/"+path, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Metadata", "true")
	reply, err := a.client.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the reply has the status %d", reply.StatusCode)
	}
	return strings.TrimSpace(string(content)), err
}

// about returns one fact of this machine, which may be empty.
func (a azure) about(ctx context.Context, fact string) (string, error) {
	reply, err := a.do(ctx, requestTimeout, http.MethodGet, "instance/compute/"+fact+"?api-version=2021-02-01&format=text", nil)
	if err != nil {
		return "", err
	}
	if reply != "" && !isWord(reply) {
		return "", unexpected(reply)
	}
	return reply, nil
}

func (a azure) isSpot(ctx context.Context) (bool, error) {
	priority, err := a.about(ctx, "priority")
	return priority == "Spot" || priority == "Low", err
}

func (a azure) approve(ctx context.Context, id string) error {
	body, _ := json.Marshal(map[string][]map[string]string{"StartRequests": {{"EventId": id}}})
	_, err := a.do(ctx, requestTimeout, http.MethodPost, azureEvents, body)
	return err
}

// parseAzureEvents leaves out the events of other machines, which Azure lists too.
func parseAzureEvents(reply, machine string, approve bool, now time.Time) (notices []Notice, _ error) {
	var document struct {
		Events []struct {
			EventID, EventType, EventStatus, NotBefore string
			Resources                                  []string
		}
	}
	if json.Unmarshal([]byte(reply), &document) != nil || document.Events == nil {
		return nil, unexpected(reply)
	}
	for _, event := range document.Events {
		ours := slices.ContainsFunc(event.Resources, func(name string) bool { return strings.EqualFold(name, machine) })
		if !ours || !slices.Contains([]string{"Preempt", "Reboot", "Redeploy", "Terminate"}, event.EventType) {
			continue
		}
		n := Notice{
			ID: event.EventID, Reason: "Azure " + event.EventType + " event", Started: event.EventStatus != "Scheduled",
			// An approval starts the event for every machine that it names.
			Approve: approve && len(event.Resources) == 1,
			Final:   event.EventType == "Terminate",
		}
		var err error
		if n.Deadline, err = http.ParseTime(event.NotBefore); err != nil && !n.Started {
			return nil, unexpected(event.NotBefore)
		}
		n.AtOnce = event.EventType == "Preempt" || n.Approve && n.Deadline.Sub(now) <= azureUsualNotice
		notices = append(notices, n)
	}
	return notices, nil
}
