package customresource

import (
	"net/http"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/warren-gateway/warren/tenancy"
	"github.com/warren-gateway/warren/tenancy/apis/registry"
)

// wantsTable goes by the first choice, as every handler can give a table.
func wantsTable(r *http.Request) bool {
	first, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	return strings.Contains(first, "as=Table")
}

func addWorkspaceColumns(spec *apiextensionsv1.CustomResourceDefinitionSpec) {
	type column = apiextensionsv1.CustomResourceColumnDefinition
	annotation := func(key string) string { return ".metadata.annotations." + strings.ReplaceAll(key, ".", `\.`) }
	for i := range spec.Versions {
		columns := &spec.Versions[i].AdditionalPrinterColumns
		if len(*columns) == 0 { // which is when the library shows the age
			*columns = []column{{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}}
		}
		*columns = append(*columns,
			column{Name: registry.WorkspaceColumn, Type: "string", JSONPath: annotation(tenancy.PathAnnotation)},
			column{Name: registry.IDColumn, Type: "string", Priority: 1, JSONPath: annotation(logicalcluster.AnnotationKey)})
	}
}
