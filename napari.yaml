name: napari-tsem
display_name: TS-EM
categories: [Segmentation, IO]
contributions:
  commands:
    - id: napari-tsem.segment
      title: Segment brain tissues
      python_name: napari_tsem.plugin.widget:SegmentWidget
    - id: napari-tsem.read
      title: Open a scan or a saved result
      python_name: napari_tsem.plugin.reader:get_reader
    - id: napari-tsem.write
      title: Save on the scan's own grid
      python_name: napari_tsem.plugin.writer:write_layers
    - id: napari-tsem.sample_head
      title: Make the sample head
      python_name: napari_tsem.plugin.sample_data:sample_head
    - id: napari-tsem.sample_template
      title: Open the template's T1
      python_name: napari_tsem.plugin.sample_data:sample_template
    - id: napari-tsem.sample_slice
      title: Make the five-class slice
      python_name: napari_tsem.plugin.sample_data:sample_slice
  widgets:
    - command: napari-tsem.segment
      display_name: Segment
  readers:
    - command: napari-tsem.read
      # napari would offer us every folder, whatever it holds. The widget opens ours.
      accepts_directories: false
      filename_patterns:
        - "*.nii"
        - "*.nii.gz"
        - "*.mgz"
        - "*.mgh"
        - "*.hdr"
        - "*.img"
        - "*.img.gz"
        - "*.nrrd"
        - "*.nhdr"
        - "*.dcm"
        - "*.ima"
        # DICOM named by its UID. "*" would claim every other plugin's files too.
        - "*[0-9][0-9]"
        - "*.[0-9]"
        # DICOM with no extension, such as 1 or 3C1F00AB. A glob needs one pattern per length.
        - "[!.]"
        - "[!.][!.]"
        - "[!.][!.][!.]"
        - "[!.][!.][!.][!.]"
        - "[!.][!.][!.][!.][!.]"
        - "[!.][!.][!.][!.][!.][!.]"
        - "[!.][!.][!.][!.][!.][!.][!.]"
        - "*[!.][!.][!.][!.][!.][!.][!.][!.]"
        - "*_dseg.json"
  writers:
    # Two kinds of layer put it after napari's own writers, so that it is not the default.
    - command: napari-tsem.write
      display_name: NIfTI or 3D Slicer
      layer_types: ["image?", "labels?"]
      filename_extensions: [.nii.gz, .nii, .seg.nrrd]
  sample_data:
    - command: napari-tsem.sample_head
      key: head
      display_name: Simulated head (T1, T2, PD, FLAIR)
    - command: napari-tsem.sample_template
      key: template
      display_name: Real T1 (ICBM152 average)
    - command: napari-tsem.sample_slice
      key: slice
      display_name: Five-class slice
  menus:
    napari/layers/segment:
      - command: napari-tsem.segment
