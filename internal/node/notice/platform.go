package notice

import (
	"cmp"
	"os"
	"strings"

	"gracebridge/internal/config"
	"gracebridge/internal/plan"
	"gracebridge/internal/term"
)

// Detect names the cloud that the machine's firmware speaks of, or NoCloud. It makes no network call.
func Detect(paths config.Paths) config.Cloud {
	dmi := func(name string) string {
		value, _ := os.ReadFile(paths.Host("/sys/class/dmi/id/" + name))
		return strings.TrimSpace(string(value))
	}
	switch {
	// A product_uuid that begins with ec2 is no proof, as one random ID in 4096 does.
	case dmi("sys_vendor") == "Amazon EC2" || strings.HasSuffix(dmi("bios_version"), ".amazon"):
		return config.AWS
	case dmi("product_name") == "Google Compute Engine":
		return config.Google
	// The vendor is the same on any Hyper-V.
	case dmi("chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77":
		return config.Azure
	default:
		return config.NoCloud
	}
}

// Chosen returns the cloud whose notices the configuration asks for, or NoCloud.
func Chosen(c config.Config, paths config.Paths) config.Cloud {
	if c.Notices.Cloud == config.AnyCloud {
		return Detect(paths)
	}
	return cmp.Or(c.Notices.Cloud, config.NoCloud)
}

// Platform says how much time the platform allows. It goes by what the daemon has
// learned, and counts the machine as preemptible until the cloud has said that it is not.
func Platform(c config.Config, paths config.Paths) plan.Platform {
	cloud := Chosen(c, paths)
	platform := plan.Platform{Cloud: cloud.Name(), Time: term.Seconds(c.PlatformGracePeriod)}
	if cloud == config.NoCloud || LoadStatus(cloud, paths).OnDemand {
		return platform
	}
	if preemption := term.Seconds(clouds[cloud].preemption(c.Notices)); platform.Time == 0 || preemption <= platform.Time {
		platform.Preemptible, platform.Time = true, preemption
	}
	return platform
}
