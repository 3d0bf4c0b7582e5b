package doctor

import (
	"fmt"
	"time"

	"gracebridge/internal/config"
)

func noticesOff(f Facts) (string, error) {
	off := f.Cloud.Name() != "" && f.Config.Notices.Cloud == config.NoCloud
	return findingIf(off, "this machine is on %s, which warns before it cuts the power, and nothing listens for that", f.Cloud.Name()), nil
}

func noticesFailing(f Facts) (string, error) {
	switch cloud := f.Notices.Cloud.Name(); {
	case cloud == "":
		return "", nil
	case f.Units.Err == nil && !f.Units.Value.DaemonActive:
		return fmt.Sprintf("the daemon is not running, so nothing listens for the notices of %s", cloud), nil
	default:
		return findingIf(f.Notices.Problem() != "", "the metadata service of %s is failing at %s", cloud, f.Notices.Problem()), f.Units.Err
	}
}

func noticeReceived(f Facts) (string, error) {
	next := f.Notices.Next(time.Now())
	return findingIf(next.ID != "", "%s: the drain begins at %s, and the power may be cut at %s",
		next.Reason, next.Begins.UTC().Format(time.RFC3339), next.Deadline.UTC().Format(time.RFC3339)), nil
}

func platformTimeUnknown(f Facts) (string, error) {
	return findingIf(f.Platform.Cloud != "" && f.Platform.Time == 0, "%s", f.Platform.Describe()), nil
}
