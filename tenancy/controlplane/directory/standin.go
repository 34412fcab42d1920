package directory

import (
	"strconv"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apisv1alpha2 "github.com/kcp-dev/sdk/apis/apis/v1alpha2"
	tenancyv1alpha1 "github.com/kcp-dev/sdk/apis/tenancy/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/storage"
)

// StandIn fills an empty object with what is known of an unreadable record, which
// is enough to delete it, and to find the content of a container. It gets no
// finalizers, because their owners can neither see nor remove them.
func (d *Directory) StandIn(record *storage.Record, object metav1.Object) {
	place := storage.PlaceOf(record.Key)
	object.SetNamespace(place.Namespace)
	object.SetName(place.Name)
	object.SetResourceVersion(strconv.FormatInt(record.Revision, 10))
	tenancy.Annotate(object, logicalcluster.AnnotationKey, place.Cluster.String())
	if metadata, err := record.Metadata(); err == nil {
		object.SetUID(metadata.UID)
		object.SetLabels(metadata.Labels)
	}
	switch object := object.(type) {
	case *tenancyv1alpha1.Workspace:
		object.Spec.Type = &tenancyv1alpha1.WorkspaceTypeReference{Path: tenancy.Root.String(), Name: "universal"}
		if child := d.Child(place.Cluster, place.Name); child != nil {
			object.Spec.Cluster = child.ID.String()
		}
	case *apiextensionsv1.CustomResourceDefinition:
		object.Spec.Names.Plural, object.Spec.Group, _ = strings.Cut(place.Name, ".")
	case *apisv1alpha2.APIBinding:
		object.Spec.Reference.Export = &apisv1alpha2.ExportBindingReference{}
	}
}
