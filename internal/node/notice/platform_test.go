package notice

import (
	"testing"
	"time"

	"gracebridge/internal/config"
)

func TestTheCloudIsToldFromTheFirmware(t *testing.T) {
	for _, c := range []struct {
		file, value string
		want        config.Cloud
	}{
		{"sys_vendor", "Amazon EC2", config.AWS},
		{"bios_version", "4.11.amazon", config.AWS},
		{"product_name", "Google Compute Engine", config.Google},
		{"chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77", config.Azure},
		{"sys_vendor", "Microsoft Corporation", config.NoCloud},
		{"product_uuid", "ec2e1916-9099-7caf-fd21-012345abcdef", config.NoCloud},
	} {
		paths, settings := config.PathsUnder(t.TempDir()), config.Default()
		writeFiles(t, paths.Host("/sys/class/dmi/id"), map[string]string{c.file: c.value + "\n"})
		byDefault := Chosen(settings, paths)
		settings.Notices.Cloud = config.AnyCloud
		if Chosen(settings, paths) != c.want || byDefault != config.NoCloud {
			t.Errorf("%s: got %s, and %s by default", c.value, Chosen(settings, paths), byDefault)
		}
	}
}

func TestTheTimeThatThePlatformAllows(t *testing.T) {
	const onDemand = `{"Cloud": "aws", "OnDemand": true}`
	for _, c := range []struct {
		config, status string
		want           time.Duration
	}{
		{"", "", 0},
		{"platformGracePeriod: 5m", "", 5 * time.Minute},
		{"notices: auto", "", 0},
		{"notices: aws", "", 2 * time.Minute},
		{"notices: aws", onDemand, 0},
		{"{notices: aws, platformGracePeriod: 1h}", onDemand, time.Hour},
		{"{notices: aws, platformGracePeriod: 1h}", "", 2 * time.Minute},
		{"{notices: aws, platformGracePeriod: 1m}", "", time.Minute},
		{"notices: azure", onDemand, 30 * time.Second},
		{"notices: gcp", "", 30 * time.Second},
		{"{notices: gcp, gcpPreemptionNotice: 2m}", "", 150 * time.Second},
	} {
		paths := config.PathsUnder(t.TempDir())
		writeFiles(t, "/", map[string]string{statusFile(paths): c.status})
		settings, err := config.Parse([]byte(c.config), config.Detected{})
		check(t, err)
		if got := Platform(settings, paths); time.Duration(got.Time) != c.want {
			t.Errorf("%s with %s: got %+v", c.config, c.status, got)
		}
	}
}
