package admission

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/objectstore"
	"github.com/warren-gateway/warren/tenancy/controlplane/directory"
	"github.com/warren-gateway/warren/tenancy/storage"
	"github.com/warren-gateway/warren/test/testetcd"
)

// This is what admission adds to every write in a workspace that has no rules.
func BenchmarkWithoutRules(b *testing.B) {
	data, err := storage.Open(b.Context(), testetcd.Start(b), storage.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer data.Close()
	chain := Chain{Shared: objectstore.Shared{Store: data}, Rules: NewRules(Sources{Store: data, Directory: directory.New()})}
	ctx, version := tenancy.WithCluster(b.Context(), tenancy.Root), corev1.SchemeGroupVersion
	request := admission.NewAttributesRecord(&corev1.ConfigMap{}, nil, version.WithKind("ConfigMap"), "default", "plans",
		version.WithResource("configmaps"), "", admission.Create, nil, false, nil)
	b.ReportAllocs()
	for b.Loop() {
		if err := chain.Admit(ctx, request, nil); err != nil {
			b.Fatal(err)
		}
		if err := chain.Validate(ctx, request, nil); err != nil {
			b.Fatal(err)
		}
	}
}
