package notice

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"gracebridge/internal/config"
)

type amazon struct{ client *imds.Client }

func openAWS(c config.Config) service {
	a := amazon{imds.New(imds.Options{
		Endpoint: endpointOf(c), HTTPClient: newClient(c), ClientEnableState: imds.ClientEnabled,
		// The next poll is the retry. Every instance serves tokens, so nothing needs version 1 of the service.
		Retryer: aws.NopRetryer{}, EnableFallback: aws.FalseTernary,
	})}
	s := service{preemptible: a.isSpot, feeds: []feed{
		a.feed("spot/instance-action", 2*time.Second, parseSpotAction),
		a.feed("autoscaling/target-lifecycle-state", 5*time.Second, func(reply string) ([]Notice, error) {
			return parseTargetState(reply, c.PlatformGracePeriod)
		}),
		a.feed("events/maintenance/scheduled", 10*time.Second, parseScheduledEvents),
	}}
	if c.Notices.DrainOnRebalance {
		s.feeds = append(s.feeds, a.feed("events/recommendations/rebalance", 10*time.Second, parseRebalance))
	}
	return s
}

func (a amazon) get(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := a.client.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if err != nil {
		return "", err
	}
	defer reply.Content.Close()
	content, err := io.ReadAll(reply.Content)
	return strings.TrimSpace(string(content)), err
}

// feed takes a path that is missing as one with no notice.
func (a amazon) feed(path string, interval time.Duration, parse func(reply string) ([]Notice, error)) feed {
	return feed{path, interval, func(ctx context.Context) ([]Notice, error) {
		reply, err := a.get(ctx, path)
		// The request for a token can fail with a 404 too.
		if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok &&
			failed.HTTPStatusCode() == http.StatusNotFound && failed.Response.Request.Method == http.MethodGet {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		return parse(reply)
	}}
}

func (a amazon) isSpot(ctx context.Context) (bool, error) {
	reply, err := a.get(ctx, "instance-life-cycle")
	if err == nil && !isWord(reply) {
		err = unexpected(reply)
	}
	return reply == "spot", err
}

func parseSpotAction(reply string) ([]Notice, error) {
	var spot struct {
		Action string
		Time   time.Time
	}
	if json.Unmarshal([]byte(reply), &spot) != nil || spot.Time.IsZero() {
		return nil, unexpected(reply)
	}
	switch spot.Action {
	case "stop", "terminate":
		final := spot.Action == "terminate"
		return []Notice{{ID: "spot", Reason: "AWS spot interruption", Deadline: spot.Time, AtOnce: true, Final: final}}, nil
	// Hibernation begins at once, and only freezes the pods.
	case "hibernate":
		return nil, nil
	default:
		return nil, unexpected(reply)
	}
}

// parseTargetState takes the timeout of the group's lifecycle hook, which the metadata does not show.
func parseTargetState(reply string, hookTimeout time.Duration) ([]Notice, error) {
	switch {
	case reply == "Terminated":
		return []Notice{{ID: "auto-scaling", Reason: "AWS Auto Scaling termination", Within: hookTimeout, AtOnce: true, Final: true}}, nil
	case slices.Contains([]string{"InService", "Standby", "Detached"}, reply) || strings.HasPrefix(reply, "Warmed:"):
		return nil, nil
	default:
		return nil, unexpected(reply)
	}
}

var disruptiveEvents = []string{"instance-reboot", "instance-retirement", "instance-stop", "system-maintenance", "system-reboot"}

func parseScheduledEvents(reply string) (notices []Notice, _ error) {
	var events []struct{ Code, EventID, State, NotBefore, NotAfter string }
	if json.Unmarshal([]byte(reply), &events) != nil {
		return nil, unexpected(reply)
	}
	for _, event := range events {
		if event.State != "active" || !slices.Contains(disruptiveEvents, event.Code) {
			continue
		}
		const layout = "2 Jan 2006 15:04:05 GMT"
		notBefore, err := time.Parse(layout, event.NotBefore)
		if err != nil {
			return nil, unexpected(event.NotBefore)
		}
		// A retirement has no end.
		notAfter, _ := time.Parse(layout, event.NotAfter)
		notices = append(notices, Notice{
			ID: event.EventID, Reason: "AWS scheduled " + event.Code, Deadline: notBefore, Until: notAfter,
			// That may be work on the power supply, or only on the network.
			Advice: event.Code == "system-maintenance",
		})
	}
	return notices, nil
}

func parseRebalance(reply string) ([]Notice, error) {
	var advice struct{ NoticeTime time.Time }
	if json.Unmarshal([]byte(reply), &advice) != nil || advice.NoticeTime.IsZero() {
		return nil, unexpected(reply)
	}
	return []Notice{{ID: "rebalance", Reason: "AWS rebalance recommendation", AtOnce: true, Advice: true}}, nil
}
