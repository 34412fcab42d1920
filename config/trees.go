package config

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

// Trees governs what a parent can do to the workspaces below it, and the homes, which have no parent.
type Trees struct {
	// EnableInheritedAccess lets a marked ClusterRoleBinding hold in all descendants.
	EnableInheritedAccess bool
	// DeletedWorkspaceRetention is how long a deleted tree is kept, closed. With none it is emptied at once.
	DeletedWorkspaceRetention time.Duration
	// DisableHomeWorkspaces makes no more homes. It is the reverse of --enable-home-workspaces.
	DisableHomeWorkspaces bool
	// These limit each home together with everything below it, and are quantities such as "0" or "100Mi". An empty one limits nothing.
	HomeMaxWorkspaces, HomeMaxObjects, HomeMaxStorage string
}

func (t *Trees) flags() *pflag.FlagSet {
	flags := newFlagSet("Workspace tree")
	flags.BoolVar(&t.EnableInheritedAccess, "enable-inherited-access", false, "let a ClusterRoleBinding that is marked to be inherited hold in all descendants")
	flags.DurationVar(&t.DeletedWorkspaceRetention, "deleted-workspace-retention", 0, "`duration` for which a deleted workspace is kept and can be brought back, such as 168h")
	flags.BoolFunc("enable-home-workspaces", "make a home workspace for each user who asks for one (default true)", func(text string) error {
		enabled, err := strconv.ParseBool(text)
		t.DisableHomeWorkspaces = !enabled
		return err
	})
	flags.StringVar(&t.HomeMaxWorkspaces, "home-max-workspaces", "", "`number` of workspaces that there may be below a home (default: no limit)")
	flags.StringVar(&t.HomeMaxObjects, "home-max-objects", "", "`number` of objects that a home and all below it may hold (default: no limit)")
	flags.StringVar(&t.HomeMaxStorage, "home-max-storage", "", "`quantity` of bytes that a home and all below it may store, such as 100Mi (default: no limit)")
	return flags
}

func (t *Trees) complete() error {
	if t.DeletedWorkspaceRetention < 0 {
		return fmt.Errorf("--deleted-workspace-retention: %v is negative", t.DeletedWorkspaceRetention)
	}
	_, err := HomeLimits(*t)
	return err
}

// HomeLimits returns those on workspaces, objects and storage. One that is not set is the largest number.
func HomeLimits(t Trees) (limits [3]int64, err error) {
	for i, limit := range []struct{ flag, text string }{{"workspaces", t.HomeMaxWorkspaces}, {"objects", t.HomeMaxObjects}, {"storage", t.HomeMaxStorage}} {
		switch limit.text {
		case "":
			limits[i] = math.MaxInt64
		case "0":
		default:
			if (*quantity)(&limits[i]).Set(limit.text) != nil {
				return limits, fmt.Errorf("--home-max-%s: %q must be a whole number from 0 to 1Ei, such as 500 or 100Mi", limit.flag, limit.text)
			}
		}
	}
	return limits, nil
}
