size: 1
barn: false
