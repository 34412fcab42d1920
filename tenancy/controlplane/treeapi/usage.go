package treeapi

import (
	"math"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/warren-gateway/warren/tenancy/bounds"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// The things that a WorkspaceQuota limits, as indexes of [Amounts].
const (
	Workspaces = iota
	Objects
	Storage
)

// AmountNames are the keys of spec.hard, in that order.
var AmountNames = [...]string{Workspaces: "workspaces", Objects: "objects", Storage: "storage"}

// Amounts are what a tree uses, or may use.
// +k8s:openapi-gen=false
// +k8s:deepcopy-gen=false
type Amounts [len(AmountNames)]int64

// Unlimited stands for a limit that is not set.
const Unlimited = math.MaxInt64

// NoLimits allows anything.
var NoLimits = Amounts{Unlimited, Unlimited, Unlimited}

// Plus adds a multiple of other amounts.
func (a Amounts) Plus(times int64, other Amounts) Amounts {
	for i := range a {
		a[i] += times * other[i]
	}
	return a
}

// Growth is what a key adds to its tree when its size changes. A key that is absent has no size.
func Growth(key string, before, after int) Amounts {
	place := storage.PlaceOf(key)
	if place.Cluster == "" || storage.IsPrivate(key) {
		return Amounts{}
	}
	growth := Amounts{Objects: int64(min(after, 1) - min(before, 1)), Storage: int64(after - before)}
	if place.Collection == storage.Workspaces.Collection || place.Collection == Deleted.Collection {
		growth[Workspaces] = growth[Objects]
	}
	return growth
}

// FormatAmount writes one of the [Amounts] as a quantity.
func FormatAmount(which int, amount int64) string {
	if which == Storage {
		return resource.NewQuantity(amount, resource.BinarySI).String()
	}
	return strconv.FormatInt(amount, 10)
}

// ByName leaves out what is unlimited.
func (a Amounts) ByName() map[string]string {
	named := map[string]string{}
	for i, amount := range a {
		if amount != Unlimited {
			named[AmountNames[i]] = FormatAmount(i, amount)
		}
	}
	return named
}

// Describe shows one amount against its limit, for people.
func (s WorkspaceUsageStatus) Describe(name string) string {
	used := s.Used[name]
	if bytes, err := bounds.ParseAmount(used); name == AmountNames[Storage] && err == nil {
		used = approximate(bytes)
	}
	return strings.TrimSuffix(used+"/"+s.Hard[name], "/")
}

// approximate rounds bytes up to at most four digits.
func approximate(bytes int64) string {
	unit := int64(1 << 10)
	for bytes/unit >= 10_000 {
		unit <<= 10
	}
	return FormatAmount(Storage, (bytes+unit-1)/unit*unit)
}
