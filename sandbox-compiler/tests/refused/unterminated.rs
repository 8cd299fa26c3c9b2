const É: &str = "é"; const A: &str = "never ends;
